// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* A program that is attached to nothing. The daemon runs it once, to learn about itself. */
#include "kernel.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Returns how many pid namespaces lie above the caller's. */
SEC("raw_tp")
int own_level(void *ctx)
{
	struct task_struct *task = (void *)bpf_get_current_task();

	return BPF_CORE_READ(task, thread_pid, level);
}
