/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reaching other processes: Unix sockets, signals, tracing, limits and scheduling. */
#pragma once

#include "judge.h"

#define PTRACE_MODE_NOAUDIT 4

/* What was refused, as the port of an EVENT_INSPECT. detail.go has the same numbers. */
enum access {
	ACCESS_LOOK,
	ACCESS_TRACE,
	ACCESS_LIMIT,
	ACCESS_SCHEDULE
};

static __always_inline int judge_unix_peer(struct member *m, struct sock *other, enum file_op op)
{
	struct socket_state *state;
	struct unix_sock *server;
	struct event_buffer *d;
	bool allowed;
	__u64 size;

	if (BPF_CORE_READ(other, sk_cgrp_data.cgroup, kn, id) == m->sandbox)
		return 0;
	state = bpf_sk_storage_get(&sockets, other, NULL, 0);
	if (state && state->sandbox == m->sandbox)
		return 0;
	struct operation o = { .op = op };

	/* The verifier would not let a struct sock be read beyond its end. */
	bpf_probe_read_kernel(&server, sizeof(server), &other);
	if (BPF_CORE_READ(server, path.dentry)) {
		allowed = path_label(&o, m, BPF_CORE_READ(server, path.mnt),
				     BPF_CORE_READ(server, path.dentry)) &
			  MAY_CONNECT;
		return hook_result(&o, m, allowed, MEMBER_AUDIT_CONNECT);
	}
	const char *name = unix_name(server, &size);

	o.cursor.text_size = size;
	allowed = label_in(&o, m, AUTOMATON_ABSTRACT, NULL, name) & MAY_READ;
	if (allowed && !(m->flags & MEMBER_AUDIT_CONNECT))
		return 0;
	d = begin_event(EVENT_ABSTRACT, m->sandbox, current_task());
	if (d) {
		d->event.op = op;
		d->event.allowed = allowed;
		append_abstract_name(d, server);
		submit_event(d);
	}
	return allowed ? 0 : -EACCES;
}

SEC("lsm/unix_stream_connect")
int on_unix_connect(__u64 *args)
{
	struct member *m = lsm_member();

	return m ? judge_unix_peer(m, (void *)args[1], FILE_CONNECT) : 0;
}

/* It is called when a datagram socket is connected, and for each datagram. */
SEC("lsm/unix_may_send")
int on_unix_send(__u64 *args)
{
	struct socket *own = (void *)args[0], *other = (void *)args[1];
	struct member *m = lsm_member();
	struct unix_sock *sender;
	struct sock *target;

	if (!m)
		return 0;
	sender = (void *)BPF_CORE_READ(own, sk);
	if (BPF_CORE_READ(sender, peer) == BPF_CORE_READ(other, sk))
		return 0; /* judged when it was connected, or open from before */
	target = other->sk;
	return target ? judge_unix_peer(m, target, FILE_SEND) : -EACCES;
}

static __always_inline void report_process(enum event_type type, struct member *m,
					   struct task_struct *other, __u16 what, bool quiet)
{
	struct event_buffer *d = begin_event(type, m->sandbox, current_task());

	if (!d)
		return;
	d->event.detail = pid_of(other);
	d->event.port = what;
	d->event.quiet = quiet;
	submit_event(d);
}

SEC("lsm/task_kill")
int on_signal(__u64 *args)
{
	struct task_struct *other = (void *)args[0];
	struct member *m = lsm_member();
	struct pt_regs *regs;
	int signal = args[2];

	/* With credentials of its own, it is a driver that signals, in whichever task it interrupted. */
	if (!m || nullable(&args[3]) || cgroup_of(other) == m->sandbox)
		return 0;
	/* Signal 0 only asks, and a process group usually holds agentctl too. */
	regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
	report_process(EVENT_SIGNAL, m, other, signal,
		       !signal || (SYSCALL(regs) == SYS_KILL && (int)ARG0(regs) <= 0));
	return -EPERM;
}

SEC("lsm/ptrace_access_check")
int on_trace(__u64 *args)
{
	struct task_struct *other = (void *)args[0];
	struct member *m = lsm_member();
	struct pt_regs *regs;

	if (!m)
		return 0;
	/* A process that is being attached is in the cgroup before it has its filter. */
	if (cgroup_of(other) == m->sandbox &&
	    (!other->ptrace || cgroup_of(other->parent) == m->sandbox))
		return 0;
	if (args[1] & PTRACE_MODE_NOAUDIT || proc_is_asking(m))
		return -EPERM;
	regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
	report_process(EVENT_INSPECT, m, other,
		       SYSCALL(regs) == SYS_PTRACE ? ACCESS_TRACE : ACCESS_LOOK, false);
	return -EPERM;
}

/* A call that names a group or a user comes here for each of their threads. */
static __always_inline int judge_access(struct task_struct *other, enum access access)
{
	struct member *m = lsm_member();

	if (!m || cgroup_of(other) == m->sandbox)
		return 0;
	report_process(EVENT_INSPECT, m, other, access, false);
	return -EPERM;
}

#define ON_TASK(hook, access)                                 \
	SEC("lsm/task_" #hook)                                \
	int on_##hook(__u64 *args)                            \
	{                                                     \
		return judge_access((void *)args[0], access); \
	}

ON_TASK(setrlimit, ACCESS_LIMIT)
ON_TASK(setscheduler, ACCESS_SCHEDULE)
ON_TASK(setnice, ACCESS_SCHEDULE)
ON_TASK(setioprio, ACCESS_SCHEDULE)
