// SPDX-License-Identifier: MIT OR GPL-2.0-only

/*
 * Tracepoints that turn what the kernel decided into events. They enforce nothing, and record
 * nothing of a process outside every sandbox.
 */
#include "exec.h"
#include "../common/socket.h"

struct bpf_raw_tracepoint_args {
	__u64 args[8];
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct landlock_blockers {
	__u32 access;
};

#pragma clang attribute pop

/* O_WRONLY, O_RDWR, O_CREAT and O_TRUNC: the broker sees, and reports, such opens. */
#define BROKERED_OPEN 01103

/* Starts an event if the current process is confined, and its sandbox has the flags. */
static __always_inline struct event_buffer *begin_if(enum event_type type, enum member_flags flags)
{
	struct member *m = current_member();

	if (!m || (m->flags & (flags | MEMBER_BROKER)) != flags)
		return NULL;
	return begin_event(type, m->sandbox, current_task());
}

/* Where exec.c judges, it also reports, since only it knows whether the program will run. */
SEC("raw_tp/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args *ctx)
{
	struct member *m = current_member();

	if (m && !has_exec_table(m))
		report_start(m);
	return 0;
}

/* By pid, the sandbox of each process that has lately exited. fanotify names only the pid. */
PINNED_MAP(exited, LRU_HASH, 0, 1 << 15, __u32, __u64);

SEC("raw_tp/sched_process_exit")
int on_exit(struct bpf_raw_tracepoint_args *ctx)
{
	struct member *m = current_member();
	__u32 pid = pid_of(current_task());

	if (m)
		bpf_map_update_elem(&exited, &pid, &m->sandbox, BPF_ANY);
	else if (bpf_map_lookup_elem(&exited, &pid))
		bpf_map_delete_elem(&exited, &pid); /* an outsider has had the number since */
	return 0;
}

SEC("raw_tp/landlock_deny_access_fs")
int on_deny_fs(struct bpf_raw_tracepoint_args *ctx)
{
	struct landlock_blockers *blockers = (void *)ctx->args[3];
	const struct path *path = (void *)ctx->args[4];
	struct event_buffer *d = begin_if(EVENT_LANDLOCK, 0);

	if (!d)
		return 0;
	d->event.detail = BPF_CORE_READ(blockers, access);
	d->event.path_size = append_path(d, path);
	submit_event(d);
	return 0;
}

SEC("raw_tp/landlock_deny_ptrace")
int on_deny_ptrace(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *other = (void *)ctx->args[4];
	struct member *m = current_member();
	struct event_buffer *d;

	if (!m || proc_is_asking(m))
		return 0;
	d = begin_if(EVENT_INSPECT, 0);
	if (!d)
		return 0;
	d->event.detail = pid_of(other);
	submit_event(d);
	return 0;
}

SEC("raw_tp/landlock_deny_scope_abstract_unix_socket")
int on_deny_abstract(struct bpf_raw_tracepoint_args *ctx)
{
	struct unix_sock *peer = (void *)ctx->args[4];
	struct event_buffer *d = begin_if(EVENT_ABSTRACT, 0);

	if (!d)
		return 0;
	append_abstract_name(d, peer);
	submit_event(d);
	return 0;
}

/* Returns the folder that a name given with dirfd starts from. */
static __always_inline const struct path *start_of(int dirfd)
{
	struct task_struct *task = current_task();
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file *file = NULL;

	if (dirfd == AT_FDCWD)
		return (void *)BPF_CORE_READ(task, fs) +
		       bpf_core_field_offset(struct fs_struct, pwd);
	if ((unsigned int)dirfd < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + dirfd);
	return path_of(file);
}

/*
 * Before Landlock had tracepoints, all that shows of a refusal is the error. The daemon resolves
 * the name and asks the policy whether the error was Landlock's.
 */
SEC("raw_tp/sys_exit")
int on_sys_exit(struct bpf_raw_tracepoint_args *ctx)
{
	struct pt_regs *regs = (void *)ctx->args[0];
	__u64 name, flags = 0;
	int dirfd = AT_FDCWD;
	struct event_buffer *d;
	long call, size;

	if ((long)ctx->args[1] != -EACCES)
		return 0;
	switch (call = SYSCALL(regs)) {
	case SYS_OPEN:
		flags = ARG1(regs);
		/* fall through */
	case SYS_EXECVE:
		name = ARG0(regs);
		break;
	case SYS_OPENAT:
		flags = ARG2(regs);
		/* fall through */
	case SYS_EXECVEAT:
		dirfd = ARG0(regs);
		name = ARG1(regs);
		break;
	default:
		return 0;
	}
	if (flags & BROKERED_OPEN)
		return 0;
	d = begin_if(EVENT_OPEN, MEMBER_WATCH_OPENS);
	if (!d)
		return 0;
	d->event.detail = call == SYS_EXECVE || call == SYS_EXECVEAT;
	d->event.path_size = append_path(d, start_of(dirfd));
	size = bpf_probe_read_user_str(data_of(d), DATA_SIZE, (void *)name);
	if (size > 0)
		d->size += size - 1;
	submit_event(d);
	return 0;
}
