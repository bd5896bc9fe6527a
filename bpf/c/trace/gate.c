// SPDX-License-Identifier: MIT OR GPL-2.0-only

/*
 * The gate of a container that is confined as a whole. Its runtime starts processes there that descend
 * from none in the sandbox. Each is stopped before the first instruction of its program, until the
 * daemon has confined it. While no daemon runs, it stays stopped.
 */
#include "gate.h"

#define SIGKILL 9
#define SIGSTOP 19
#define EBUSY 16
#define MAX_TRIES (1 << 16)
#define MAX_FILTERS 32

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct seccomp_filter {
	struct seccomp_filter *prev;
	void *notif;
};

struct seccomp {
	struct seccomp_filter *filter;
};

struct task_struct___filtered {
	struct seccomp seccomp;
};

#pragma clang attribute pop

struct arrival {
	struct gate gate;
	__u32 pid;
};

FOR_GO(struct, arrival);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 18);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
} arrivals SEC(".maps");

struct signalling {
	int signal;
	long error;
};

/* Each processor can hold one signal that is on its way. */
static long try_signal(__u32 try, struct signalling *s)
{
	s->error = bpf_send_signal(s->signal);
	return s->error != -EBUSY;
}

static __always_inline bool send(int signal)
{
	struct signalling s = { signal, -EBUSY };

	bpf_loop(MAX_TRIES, try_signal, &s, 0);
	return !s.error;
}

/* Tells whether a task can have a broker. One that a runtime has put in the sandbox's cgroup has none. */
static __always_inline bool has_listener(struct task_struct___filtered *task)
{
	struct seccomp_filter *filter = BPF_CORE_READ(task, seccomp.filter);

	for (int i = 0; i < MAX_FILTERS && filter; i++) {
		if (BPF_CORE_READ(filter, notif))
			return true;
		filter = BPF_CORE_READ(filter, prev);
	}
	return filter;
}

static __always_inline void hold(void)
{
	struct task_struct *task = current_task();
	struct arrival a;

	if (!find_gate(task, &a.gate))
		return;
	a.pid = pid_of(task);
	if (current_member()) {
		if (!has_listener((void *)task))
			send(SIGKILL);
		return;
	}
	if (!send(SIGSTOP) || bpf_ringbuf_output(&arrivals, &a, sizeof(a), 0))
		send(SIGKILL);
}

/* The kernel may skip any one program on a tracepoint; see exec.c. Stopping twice does no harm. */
SEC("tracepoint/sched/sched_process_exec")
int on_entry_first(void *ctx)
{
	hold();
	return 1; /* or perf's other users would miss the event */
}

SEC("raw_tp/sched_process_exec")
int on_entry_spare(void *ctx)
{
	hold();
	return 0;
}
