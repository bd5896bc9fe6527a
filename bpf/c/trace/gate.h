/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The containers that are confined as a whole; see gate.c. */
#pragma once

#include "../common/event.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct mnt_namespace {
	struct ns_common ns;
};

struct nsproxy {
	struct mnt_namespace *mnt_ns;
};

struct pid_namespace___gate {
	struct task_struct *child_reaper;
};

struct task_struct___gate {
	struct nsproxy *nsproxy;
};

#pragma clang attribute pop

/* The kernel reuses each of these numbers, and so it takes all three to name a container. */
struct gate {
	__u32 pids, mounts; /* the inodes of its namespaces */
	__u32 init; /* its first process */
};

PINNED_MAP(gates, HASH, BPF_F_NO_PREALLOC, 1 << 14, struct gate, bool);

/* Tells whether a task is in such a container, and fills in which. */
static __always_inline bool find_gate(struct task_struct *task, struct gate *gate)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u32 level = BPF_CORE_READ(pid, level);
	struct pid_namespace *pids;
	struct upid *number;

	if (level <= pid_level)
		return false;
	number = (void *)pid + bpf_core_field_offset(struct pid, numbers) +
		 level * bpf_core_type_size(struct upid);
	pids = BPF_CORE_READ(number, ns);
	gate->pids = BPF_CORE_READ(pids, ns.inum);
	gate->mounts = BPF_CORE_READ((struct task_struct___gate *)task, nsproxy, mnt_ns, ns.inum);
	gate->init = pid_of(BPF_CORE_READ((struct pid_namespace___gate *)pids, child_reaper));
	return bpf_map_lookup_elem(&gates, gate);
}
