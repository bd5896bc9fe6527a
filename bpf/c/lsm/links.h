/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A file with a hard link that the sandbox did not make may have that other name anywhere, as in a
 * package manager's store. So its content cannot be changed; only its name can be given to another.
 */
#pragma once

#include "judge.h"

struct link_history {
	__u64 linker; /* the sandbox that gave it a second name while it had only one */
	/* The names that sandboxes have begun to remove while it had others: the last, and how many. */
	__u64 removed;
	__u32 removals;
};

/* An entry goes when its inode leaves memory. Own links then count as another's, which is safe. */
PINNED_MAP(link_histories, INODE_STORAGE, BPF_F_NO_PREALLOC, 0, int, struct link_history);

/* The loads here keep their order, since each is a call. */
static __always_inline bool has_others_name(struct member *m, struct dentry *dentry)
{
	struct inode *inode = dentry->d_inode;
	struct link_history *history;
	__u32 names, removals;
	__u64 removed;

	if (!inode || !IS(inode->i_mode, S_IFREG))
		return false;
	names = BPF_CORE_READ(inode, i_nlink);
	history = bpf_inode_storage_get(&link_histories, inode, NULL, 0);
	if (!names || (history && history->linker == m->sandbox))
		return false;
	/* An open file may have lost this name, and kept the other. */
	if (names > 1 || !BPF_CORE_READ(dentry, d_hash.pprev))
		return true;
	if (!history)
		return false;
	/* The count drops a moment before the name goes. */
	removed = *(volatile __u64 *)&history->removed;
	removals = *(volatile __u32 *)&history->removals;
	return removals > 1 || removed == (__u64)dentry;
}

/* It is for a change of content that the policy allows, unless by naming this very file. */
static __always_inline void guard_content(struct operation *o, struct member *m,
					  struct dentry *dentry)
{
	if (m->flags & MEMBER_OWN_LINKS && !(o->cursor.label & (IS_COVERED | IS_ANONYMOUS)) &&
	    o->cursor.parent_label & MAY_WRITE && has_others_name(m, dentry))
		o->guard = GUARD_OTHER_NAME;
}

static __always_inline void note_link(struct member *m, struct dentry *dentry)
{
	struct inode *inode = dentry->d_inode;
	struct link_history *history;

	/* A file that gets its first name, after O_TMPFILE, needs no note. */
	if (!inode || !IS(inode->i_mode, S_IFREG) || !inode->i_nlink || has_others_name(m, dentry))
		return;
	history =
		bpf_inode_storage_get(&link_histories, inode, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (history)
		history->linker = m->sandbox;
}

/* Call it before a name is removed or replaced. If that cannot be noted, the call fails. */
static __always_inline int note_removal(struct member *m, struct dentry *dentry)
{
	struct inode *inode = dentry->d_inode;
	struct link_history *history;

	if (!inode || !IS(inode->i_mode, S_IFREG) || inode->i_nlink < 2)
		return 0;
	history =
		bpf_inode_storage_get(&link_histories, inode, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!history)
		return -ENOMEM;
	if (history->linker != m->sandbox) {
		__sync_fetch_and_add(&history->removals, 1);
		history->removed = (__u64)dentry;
	}
	return 0;
}
