/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Which pseudo-terminals are a sandbox's own: those that one of its processes has open, at either
 * end, or is controlled by. Nothing is remembered, and so nothing goes stale: the kernel gives a
 * number to another terminal only when the last descriptor of the first is closed.
 */
#pragma once

#include "container.h"

#define PTY_MASTER_MAJOR 128
#define PTY_SLAVE_MAJOR 136
#define MINOR_BITS 20
#define DEV_TTY (5 << MINOR_BITS)
#define DEV_PTMX (5 << MINOR_BITS | 2)
/* One for each of the host's processes, and about one for each of the sandbox's descriptors. */
#define MAX_TERMINAL_STEPS (1 << 18)

/* The numbers are those of a file's f_mode. */
enum terminal_use {
	TERMINAL_READ = 1,
	TERMINAL_WRITE = 2
};

enum terminal_number {
	EVERY_TERMINAL = 1 << MINOR_BITS
};

struct terminal_key {
	__u64 sandbox;
	enum terminal_number number;
	enum terminal_use use;
};

/* The terminals that a sandbox's policy names. */
PINNED_MAP(named_terminals, HASH, BPF_F_NO_PREALLOC, 1 << 16, struct terminal_key, bool);

/* The device of the file system at /dev/pts. Any other has its own terminal of each number. */
PINNED_MAP(devpts, ARRAY, 0, 1, __u32, __u32);

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct tty_driver {
	int major;
};

struct tty_struct {
	int index;
	struct tty_driver *driver;
	struct tty_struct *link;
	void *driver_data;
};

struct tty_file_private {
	struct tty_struct *tty;
};

struct signal_struct {
	struct tty_struct *tty;
};

#pragma clang attribute pop

struct terminal_search {
	__u64 sandbox;
	__u64 first, task;
	__u32 number, devpts, fd;
	__u32 lacking; /* the uses that nothing has yet been found for */
};

/* Returns the uses that one end of a terminal stands for, if it is the terminal that is sought. */
static __always_inline __u32 uses_of_end(struct terminal_search *s, struct tty_struct *tty,
					 __u32 uses)
{
	struct dentry *dentry;

	if (!tty || BPF_CORE_READ(tty, index) != s->number)
		return 0;
	if (BPF_CORE_READ(tty, driver, major) == PTY_MASTER_MAJOR) {
		tty = BPF_CORE_READ(tty, link);
		uses = TERMINAL_READ | TERMINAL_WRITE;
	}
	if (BPF_CORE_READ(tty, driver, major) != PTY_SLAVE_MAJOR)
		return 0;
	dentry = BPF_CORE_READ(tty, driver_data);
	return BPF_CORE_READ(dentry, d_sb, s_dev) == s->devpts ? uses : 0;
}

static __always_inline __u32 uses_of_descriptor(struct terminal_search *s, __u32 fd)
{
	struct task_struct *task = (void *)s->task;
	struct tty_file_private *private;
	struct file *file = NULL;
	__u32 device, uses;

	bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(task, files, fdt, fd) + fd);
	if (!file)
		return 0;
	device = BPF_CORE_READ(file, f_inode, i_rdev);
	if (device != DEV_TTY && device != DEV_PTMX && device >> MINOR_BITS != PTY_SLAVE_MAJOR)
		return 0;
	uses = BPF_CORE_READ(file, f_mode) & (TERMINAL_READ | TERMINAL_WRITE); /* 0 for O_PATH */
	private = BPF_CORE_READ(file, private_data);
	return uses ? uses_of_end(s, BPF_CORE_READ(private, tty), uses) : 0;
}

static __always_inline long next_process(struct terminal_search *s)
{
	struct task_struct *task = (void *)s->task;

	s->task = (__u64)BPF_CORE_READ(task, group_leader, tasks.next) -
		  bpf_core_field_offset(struct task_struct, tasks);
	s->fd = 0;
	return s->task == s->first;
}

/*
 * The list of processes may be read as it changes. What a process holds can be freed and reused
 * meanwhile, so each find counts only if a second look from the process agrees.
 */
static __always_inline long look_at_next(struct terminal_search *s)
{
	struct task_struct *task = (void *)s->task;
	struct fdtable *table;
	__u32 fd = s->fd, uses;
	__u64 open = 0;

	if (!fd) {
		if (cgroup_of(task) != s->sandbox)
			return next_process(s);
		uses = uses_of_end(s, BPF_CORE_READ(task, signal, tty), s->lacking);
		if (uses)
			s->lacking &= ~uses_of_end(s, BPF_CORE_READ(task, signal, tty), uses);
	}
	table = BPF_CORE_READ(task, files, fdt);
	if (!s->lacking)
		return 1;
	if (fd >= BPF_CORE_READ(table, max_fds))
		return next_process(s);
	bpf_probe_read_kernel(&open, sizeof(open), BPF_CORE_READ(table, open_fds) + fd / 64);
	s->fd = open >> fd % 64 ? fd + 1 : (fd | 63) + 1;
	uses = uses_of_descriptor(s, fd);
	if (uses)
		s->lacking &= ~(uses & uses_of_descriptor(s, fd));
	return !s->lacking;
}

/* It is a global function so that the verifier does not follow the search's numbers round the loop. */
__noinline int advance_search(struct terminal_search *s)
{
	return !s || look_at_next(s);
}

static long search_terminal(__u32 step, struct terminal_search *s)
{
	__u64 done = advance_search(s);

	barrier_var(done); /* or the compiler drops the mask, which the verifier needs */
	return done & 1;
}

/* Reports whether the sandbox has a terminal for all of the uses. It starts with the caller. */
__noinline int owns_terminal(__u64 sandbox, __u32 number, __u32 uses)
{
	struct task_struct *task = current_task();
	struct terminal_search s = {
		.sandbox = sandbox,
		.first = (__u64)BPF_CORE_READ(task, group_leader),
		.task = (__u64)task,
		.number = number,
		.lacking = uses,
	};
	struct container *c = bpf_map_lookup_elem(&containers, &sandbox);
	__u32 zero = 0, *device = bpf_map_lookup_elem(&devpts, &zero);

	if (!device)
		return false;
	s.devpts = c ? c->devpts : *device;
	bpf_loop(MAX_TERMINAL_STEPS, search_terminal, &s, 0);
	return !s.lacking;
}

/* Reports whether the policy names a terminal for the uses. What may be written may be read. */
__noinline int names_terminal(__u64 sandbox, __u32 number, __u32 uses)
{
	struct terminal_key key = { sandbox, number,
				    uses & TERMINAL_WRITE ? TERMINAL_WRITE : TERMINAL_READ };

	if (bpf_map_lookup_elem(&named_terminals, &key))
		return true;
	key.number = EVERY_TERMINAL;
	return bpf_map_lookup_elem(&named_terminals, &key) != NULL;
}
