// SPDX-License-Identifier: MIT OR GPL-2.0-only

/*
 * Answers questions that the kernel has no interface for. The programs are attached to nothing:
 * agentd runs them directly, with one of its own descriptors and a number as their arguments.
 * For a question about a thread, the descriptor is its folder in /proc.
 */
#include "../common/kernel.h"

enum answer {
	ANSWER_UNKNOWN,
	ANSWER_NO,
	ANSWER_YES,
	ANSWER_NO_MORE, /* there is no filter with that number */
};

struct question {
	__u64 fd, number;
};

struct classic_instruction {
	__u16 code;
	__u8 if_true, if_false;
	__u32 k;
};

#define RETURN_CONSTANT 0x06
#define RETURN_REGISTER 0x16
#define SECCOMP_RET_ACTION_FULL 0xffff0000
#define SECCOMP_RET_USER_NOTIF 0x7fc00000
#define SECCOMP_RET_TRACE 0x7ff00000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct cred___secured {
	__u64 *security;
};

struct sock_fprog_kern {
	__u16 len;
	void *filter;
};

struct bpf_prog {
	struct sock_fprog_kern *orig_prog;
};

struct seccomp_filter {
	struct seccomp_filter *prev;
	struct bpf_prog *prog;
};

struct seccomp {
	struct seccomp_filter *filter;
};

struct task_struct___filtered {
	struct seccomp seccomp;
};

struct super_block___unicode {
	void *s_encoding;
};

#pragma clang attribute pop

static __always_inline struct inode *inode_at(__u64 fd)
{
	struct file **files = BPF_CORE_READ(current_task(), files, fdt, fd);
	struct file *file = NULL;

	bpf_probe_read_kernel(&file, sizeof(file), files + fd);
	return BPF_CORE_READ(file, f_inode);
}

static __always_inline long security_word(struct task_struct *task, __u64 index, __u64 *word)
{
	struct cred___secured *cred = (void *)BPF_CORE_READ(task, real_cred);

	return bpf_probe_read_kernel(word, sizeof(*word), BPF_CORE_READ(cred, security) + index);
}

/* Is this word of the security modules' data set for the thread, and not as it is for the asker? */
SEC("raw_tp")
int has_own_word(struct question *q)
{
	struct task_struct *thread = thread_of(inode_at(q->fd));
	__u64 theirs, ours;

	if (!thread || security_word(thread, q->number, &theirs) ||
	    security_word(current_task(), q->number, &ours))
		return ANSWER_UNKNOWN;
	return theirs && theirs != ours ? ANSWER_YES : ANSWER_NO;
}

struct search {
	struct seccomp_filter *filter;
	struct classic_instruction *program;
	enum answer answer;
};

static long to_older_filter(__u32 index, struct search *s)
{
	struct seccomp_filter *filter = s->filter;

	s->filter = BPF_CORE_READ(filter, prev);
	return 0;
}

static long look_at_instruction(__u32 index, struct search *s)
{
	struct classic_instruction i;
	__u32 action;

	if (bpf_probe_read_kernel(&i, sizeof(i), s->program + index)) {
		s->answer = ANSWER_UNKNOWN;
		return 1;
	}
	action = i.k & SECCOMP_RET_ACTION_FULL;
	if (i.code == RETURN_REGISTER ||
	    (i.code == RETURN_CONSTANT &&
	     (action == SECCOMP_RET_USER_NOTIF || action == SECCOMP_RET_TRACE))) {
		s->answer = ANSWER_YES;
		return 1;
	}
	return 0;
}

/* Can this filter of the thread's, counted from the newest, leave a call to another process? */
SEC("raw_tp")
int filter_defers(struct question *q)
{
	struct task_struct___filtered *thread = (void *)thread_of(inode_at(q->fd));
	struct task_struct___filtered *self = (void *)current_task();
	struct search s = { .answer = ANSWER_NO };
	struct seccomp_filter *filter;
	struct sock_fprog_kern *source;

	if (!thread)
		return ANSWER_UNKNOWN;
	s.filter = BPF_CORE_READ(thread, seccomp.filter);
	bpf_loop(q->number, to_older_filter, &s, 0);
	filter = s.filter;
	if (!filter || filter == BPF_CORE_READ(self, seccomp.filter))
		return ANSWER_NO_MORE;
	source = BPF_CORE_READ(filter, prog, orig_prog);
	if (!source)
		return ANSWER_UNKNOWN;
	s.program = BPF_CORE_READ(source, filter);
	bpf_loop(BPF_CORE_READ(source, len), look_at_instruction, &s, 0);
	return s.answer;
}

/* Can folders of this file's file system be made to ignore case? */
SEC("raw_tp")
int can_fold_case(struct question *q)
{
	struct inode *inode = inode_at(q->fd);
	struct super_block___unicode *sb = (void *)BPF_CORE_READ(inode, i_sb);

	if (!sb)
		return ANSWER_UNKNOWN;
	return bpf_core_field_exists(sb->s_encoding) && BPF_CORE_READ(sb, s_encoding) ? ANSWER_YES :
											ANSWER_NO;
}

/* Returns how many pid namespaces lie above the caller's. */
SEC("raw_tp")
int pid_namespace_level(void *ctx)
{
	return BPF_CORE_READ(current_task(), thread_pid, level);
}
