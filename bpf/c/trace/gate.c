// SPDX-License-Identifier: MIT OR GPL-2.0-only

/*
 * The gate of a container that is confined as a whole. Its runtime starts processes there that descend
 * from none in the sandbox. Each is stopped before the first instruction of its program, until the
 * daemon has confined it. While no daemon runs, it stays stopped.
 */
#include "gate.h"
#include "signal.h"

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
			send_signal(SIGKILL);
		return;
	}
	if (send_signal(SIGSTOP) || bpf_ringbuf_output(&arrivals, &a, sizeof(a), 0))
		send_signal(SIGKILL);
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
