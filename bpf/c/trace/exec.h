/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the two kinds of program at the end of an exec share: trace.c reports, and exec.c judges. */
#pragma once

#include "../common/walk.h"

/* The id of an exec table is even, and those of the lsm engine's tables are odd. */
static __always_inline __u64 exec_table_of(__u64 sandbox)
{
	return sandbox << 1;
}

/* Reports whether exec.c judges what a member executes. */
static __always_inline bool has_exec_table(struct member *m)
{
	__u64 id = exec_table_of(m->sandbox);

	return !(m->flags & MEMBER_BROKER) && bpf_map_lookup_elem(&tables, &id);
}

/* Reports the program that the current process has become, if its sandbox records that. */
static __always_inline void report_start(struct member *m)
{
	struct mm_struct *mm = BPF_CORE_READ(current_task(), mm);
	__u64 start, size;
	struct event_buffer *d;

	if ((m->flags & (MEMBER_AUDIT_EXEC | MEMBER_BROKER)) != MEMBER_AUDIT_EXEC)
		return;
	d = begin_event(EVENT_EXEC, m->sandbox, current_task());
	if (!d)
		return;
	start = BPF_CORE_READ(mm, arg_start);
	size = BPF_CORE_READ(mm, arg_end) - start;
	d->event.allowed = true;
	if (size > DATA_SIZE) {
		size = DATA_SIZE;
		d->event.data_cut = true;
	}
	if (!bpf_probe_read_user(data_of(d), size, (void *)start))
		d->size += size;
	submit_event(d);
}
