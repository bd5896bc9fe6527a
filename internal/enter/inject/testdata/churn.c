// Starts one thread after another, and has one call exec for each byte of its input. So it is often
// inside clone with no other thread just after an exec, which a Go program never is for long.
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

static sem_t leave;

// A thread stays until the leader lets it go, so one that a tracer has missed can be seen.
static void *run(void *argv)
{
	char cue;

	sem_wait(&leave);
	switch (read(STDIN_FILENO, &cue, 1)) {
	case 0:
		exit(0); // the test is gone
	case 1:
		execv("/proc/self/exe", argv);
		abort();
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK);
	sem_init(&leave, 0, 0);
	while (!pthread_create(&thread, NULL, run, argv)) {
		sem_post(&leave);
		pthread_join(thread, NULL);
	}
	return 1;
}
