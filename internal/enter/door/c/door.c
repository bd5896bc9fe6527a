// SPDX-License-Identifier: MIT

/*
 * The door: the only code of agentd's that a user starts with privileges. It has the file
 * capabilities that setns needs, joins a view, drops them, and executes the launcher.
 *
 *   agentd-launch LAUNCHER_FD CHANNEL_FD
 *
 * There is no C library and no loader, so it reads no file and no variable. It makes the socket
 * that the namespaces arrive on itself. The other end can be taken only with pidfd_getfd, which the
 * kernel refuses to anyone with fewer capabilities, and the kernel says who sent the message.
 */
#include "kernel.h"

#define NEEDED (1 << CAP_SYS_ADMIN | 1 << CAP_SYS_CHROOT)

/* The kernel puts the sender first. A sandbox without a view gets no namespaces. */
struct control {
	struct cmsghdr sender;
	unsigned int pid, uid, gid, padding;
	struct cmsghdr rights;
	int mounts, ipc;
};

static void require(int holds)
{
	while (!holds)
		call(SYS_EXIT_GROUP, 125, 0, 0, 0, 0);
}

static int number(const char *digits)
{
	unsigned int n = 0;

	for (; *digits; digits++)
		n = n * 10 + (*digits - '0');
	return n;
}

static void tell(int channel, int end)
{
	require(call(SYS_WRITE, channel, &end, sizeof(end), 0, 0) == sizeof(end));
}

static void await_daemon(int channel, struct control *control)
{
	struct msghdr message = { .control = control, .control_size = sizeof(*control) };
	int ends[2], on = 1;

	require(call(SYS_SOCKETPAIR, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends, 0) == 0);
	require(call(SYS_SETSOCKOPT, ends[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) == 0);
	tell(channel, ends[1]);
	require(call(SYS_RECVMSG, ends[0], &message, MSG_CMSG_CLOEXEC, 0, 0) >= 0);
	require(control->sender.type == SCM_CREDENTIALS && control->uid == 0);
	require(!(message.flags & MSG_CTRUNC));
}

void enter(long argc, char **argv)
{
	struct cap_header header = { CAPABILITY_VERSION_3, 0 };
	struct cap_data caps[2] = { 0 };
	struct control control = { 0 };

	/* Users choose what a view mounts where, so nothing in one may ever gain a privilege. */
	require(argc == 3 && call(SYS_PRCTL, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	require(call(SYS_PRCTL, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0);
	require(call(SYS_CAPGET, &header, caps, 0, 0, 0) == 0);

	/* Without its capabilities it could be traced, and the daemon would not trust it. */
	int trusted = (caps[0].permitted & NEEDED) == NEEDED;

	if (trusted)
		await_daemon(number(argv[2]), &control);

	if (control.rights.type == SCM_RIGHTS) {
		require(control.rights.size == sizeof(struct cmsghdr) + 2 * sizeof(int));
		caps[0].effective |= NEEDED;
		require(call(SYS_CAPSET, &header, caps, 0, 0, 0) == 0);
		require(call(SYS_SETNS, control.mounts, CLONE_NEWNS, 0, 0, 0) == 0);
		require(call(SYS_SETNS, control.ipc, CLONE_NEWIPC, 0, 0, 0) == 0);
	}

	/* A user has no others. The launcher drops root's. */
	caps[0].effective &= ~NEEDED;
	caps[0].permitted &= ~NEEDED;
	caps[0].inheritable &= ~NEEDED;
	require(call(SYS_CAPSET, &header, caps, 0, 0, 0) == 0);

	/* Not sooner: the daemon takes no user's process that has even one of them. */
	if (!trusted)
		tell(number(argv[2]), -1);

	call(SYS_EXECVEAT, number(argv[1]), "", argv, argv + argc + 1, AT_EMPTY_PATH);
	require(0);
}
