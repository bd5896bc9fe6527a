// SPDX-License-Identifier: MIT
#define _GNU_SOURCE
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void must(int failed, const char *what)
{
	if (failed) {
		perror(what);
		_exit(1);
	}
}

/*
 * Gives a broker its identity. Capabilities belong to threads, so this runs before Go starts any.
 *
 * The effective uid is the user's, for files. The real and saved ones are not, or the sandbox
 * could signal the broker and set its limits. CAP_SYS_PTRACE is permitted but not effective.
 */
__attribute__((constructor)) static void become_broker(void)
{
	const char *spec = getenv("AGENTD_BROKER_IDENTITY");
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct caps[2] = { 0 };
	unsigned int own, user, effective;

	if (!spec)
		return;
	must(sscanf(spec, "%u %u %u", &own, &user, &effective) != 3, "broker: identity");
	must(prctl(PR_SET_KEEPCAPS, 1), "broker: PR_SET_KEEPCAPS");
	must(setresuid(own, user, own), "broker: setresuid");
	caps[0].effective = effective;
	caps[0].permitted = effective | 1 << CAP_SYS_PTRACE;
	must(syscall(SYS_capset, &header, caps), "broker: capset");
	must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "broker: PR_SET_NO_NEW_PRIVS");
	must(prctl(PR_SET_DUMPABLE, 0), "broker: PR_SET_DUMPABLE");
	must(prctl(PR_SET_NAME, "agentd-broker"), "broker: PR_SET_NAME");
	/* Go's monitor thread would otherwise wake between any two traps. */
	must(prctl(PR_SET_TIMERSLACK, 2000000), "broker: PR_SET_TIMERSLACK");
}

static void do_nothing(int signal)
{
}

/* Makes a signal end a blocking call with EINTR. Go's own handlers would restart the call. */
int interrupt_with(int signal)
{
	struct sigaction action = { .sa_handler = do_nothing, .sa_flags = SA_ONSTACK };

	return sigaction(signal, &action, NULL);
}
