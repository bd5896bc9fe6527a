/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Whether every user may read a file, as policy.IsPublic tells it. */
#pragma once

#include "judge.h"

#define S_IROTH 4
#define S_IXOTH 1

struct ascent {
	struct place at, root;
	bool arrived;
};

/* Goes up by one folder, or out of one mount. It stops at a folder that others may not search. */
static long ascend(__u32 step, struct ascent *a)
{
	struct dentry *dentry = (void *)a->at.dentry, *parent;

	if (a->at.dentry == a->root.dentry && a->at.mnt == a->root.mnt) {
		a->arrived = true;
		return 1;
	}
	if (a->at.dentry == root_of(a->at.mnt)) {
		struct mount *mount = mount_of(a->at.mnt),
			     *above = BPF_CORE_READ(mount, mnt_parent);

		a->at = (struct place){ mnt_of(above),
					(__u64)BPF_CORE_READ(mount, mnt_mountpoint) };
		return above == mount || !above;
	}
	parent = BPF_CORE_READ(dentry, d_parent);
	a->at.dentry = (__u64)parent;
	return parent == dentry || !(BPF_CORE_READ(parent, d_inode, i_mode) & S_IXOTH);
}

__noinline int is_public(__u64 mnt, __u64 dentry, __u32 mode)
{
	struct task_struct *task = current_task();
	struct ascent a = {
		{ mnt, dentry },
		{ (__u64)BPF_CORE_READ(task, fs, root.mnt),
		  (__u64)BPF_CORE_READ(task, fs, root.dentry) },
	};

	if (!(mode & S_IROTH))
		return false;
	bpf_loop(MAX_STEPS, ascend, &a, 0);
	return a.arrived;
}

/* Reports whether the modes of a file that may be read are against that, or under --audit-only might be. */
static __always_inline bool is_private(struct operation *o, struct member *m)
{
	const __u32 audited_root = MEMBER_ROOT | MEMBER_AUDIT_ONLY;
	__u32 label = o->cursor.label;

	if (label & IS_ANONYMOUS ||
	    (!(label & ONLY_PUBLIC) && (m->flags & audited_root) != audited_root))
		return false;
	return !is_public(o->cursor.place.mnt, o->cursor.place.dentry, o->mode);
}
