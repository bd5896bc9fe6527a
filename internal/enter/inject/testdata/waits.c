// Waits for 1000 s in the call that its argument names, until SIGUSR1 comes. It then prints how many
// milliseconds of the wait had passed, if the call tells, and exits with 0 if it failed with EINTR.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECONDS 1000

static volatile sig_atomic_t signalled;

static void note(int number)
{
	signalled = number;
}

static long wait_in(const char *call, struct timespec *left)
{
	struct timespec whole = *left;
	struct epoll_event event;
	int word = 0;

	if (!strcmp(call, "nanosleep"))
		return nanosleep(&whole, left);
	if (!strcmp(call, "ppoll"))
		return syscall(SYS_ppoll, NULL, 0, left, NULL, 0);
	if (!strcmp(call, "futex"))
		return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &whole);
	return epoll_pwait(epoll_create1(0), &event, 1, -1, NULL);
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_handler = note };
	struct timespec left = { .tv_sec = SECONDS };

	sigaction(SIGUSR1, &action, NULL);
	puts("ready");
	fflush(stdout);
	if (wait_in(argv[1], &left) != -1 || errno != EINTR || !signalled)
		return 1;
	printf("%ld\n", (SECONDS - left.tv_sec) * 1000 - left.tv_nsec / 1000000);
	return 0;
}
