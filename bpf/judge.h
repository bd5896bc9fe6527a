/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What every LSM program starts and ends with. */
#pragma once

#include "socket.h"
#include "walk.h"

#define NO_NEW_PRIVS 1 /* in task_struct.atomic_flags */
#define PF_DUMPCORE 0x200
#define PROC_SUPER_MAGIC 0x9fa0

#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFLNK 0120000
#define S_IFREG 0100000
#define S_IFBLK 0060000
#define S_IFDIR 0040000
#define S_IFCHR 0020000
#define IS(mode, format) (((mode) & S_IFMT) == (format))

/* Returns the current process's sandbox, if these programs judge it. */
static __always_inline struct member *judged(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *m;

	/* Every confined task has this flag and few others do, so most leave after one load. */
	if (!(task->atomic_flags & NO_NEW_PRIVS))
		return NULL;
	m = current_member();
	return m && m->table ? m : NULL;
}

/*
 * Likewise, for files. When the kernel has put on other credentials it is working behind a call
 * that has been judged already, as overlayfs does on its layers. A core dump is the exception.
 */
static __always_inline struct member *judged_for_files(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *m = judged();

	if (m && task->cred != task->real_cred && !(task->flags & PF_DUMPCORE))
		return NULL;
	return m;
}

/*
 * Returns an argument that may be NULL. Newer verifiers take a hook's pointers never to be, and
 * remove the test, so it is read in a way that they cannot see through.
 */
static __always_inline void *nullable(__u64 *argument)
{
	void *pointer = NULL;

	bpf_probe_read_kernel(&pointer, sizeof(pointer), argument);
	return pointer;
}

static __always_inline __u64 cgroup_of(struct task_struct *task)
{
	return BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id);
}

/* One operation on a file, on its way to a verdict. */
struct request {
	struct cursor cursor;
	struct place old; /* the first name, if there are two; the cursor then has the new one */
	__u16 mode;
	__u8 op, guard;
};

static __always_inline __u32 ask(struct request *r, struct member *m, enum automaton automaton,
				 const void *mnt, const void *dentry)
{
	r->cursor.table = m->table;
	r->cursor.automaton = automaton;
	r->cursor.place = (struct place){ (__u64)mnt, (__u64)dentry };
	return walk(&r->cursor);
}

static __always_inline __u32 rights(struct request *r, struct member *m, const void *mnt,
				    const void *dentry)
{
	return ask(r, m, AUTOMATON_PATHS, mnt, dentry);
}

__noinline int report_file(struct request *r, __u64 sandbox, int allowed)
{
	struct draft *d;
	struct place *now;

	if (!r)
		return 0;
	d = begin_event(EVENT_FILE, sandbox, (void *)bpf_get_current_task());
	if (!d)
		return 0;
	now = &r->cursor.place;
	d->event.op = r->op;
	d->event.mode = r->mode;
	d->event.allowed = allowed;
	d->event.guard = r->cursor.phase == PHASE_DONE ? r->guard : GUARD_UNREACHABLE;
	if (r->old.mnt) {
		d->event.path_size = append_names(d, (void *)r->old.mnt, (void *)r->old.dentry);
		d->event.data_cut = d->event.path_cut;
		append_names(d, (void *)now->mnt, (void *)now->dentry);
		d->event.path_cut |= d->event.data_cut;
	} else {
		d->event.path_size = append_names(d, (void *)now->mnt, (void *)now->dentry);
	}
	submit_event(d);
	return 0;
}

/* Reports a verdict, an allowance only if the sandbox has the flag, and returns the hook's. */
static __always_inline int conclude(struct request *r, struct member *m, bool allowed,
				    enum member_flags audit)
{
	if (r->guard)
		allowed = false;
	if (!allowed) {
		report_file(r, m->sandbox, false);
		return -EACCES;
	}
	if (m->flags & audit && !(r->cursor.label & IS_ANONYMOUS))
		report_file(r, m->sandbox, true);
	return 0;
}
