/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The signals that an open file sends to its owner, such as SIGIO. The owner can be any of the
 * user's processes or groups, and the signal any at all. They are sent long after they were asked
 * for, by whoever makes the file ready, so the file has to remember which sandbox asked.
 */
#pragma once

#include "judge.h"

#define SIGIO 29
#define O_ASYNC 020000
#define PIDTYPE_PGID 2

#define F_SETFL 4
#define F_SETOWN 8
#define F_SETSIG 10
#define F_SETOWN_EX 15
#define F_SETLEASE 1024
#define F_NOTIFY 1026
#define FIOASYNC 0x5452
#define FIOSETOWN 0x8901
#define SIOCSPGRP 0x8902

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

enum pid_type {
	PIDTYPE_PID
};

/* It lay inside its file until Linux 6.12, and has pointed to it since. */
struct fown_struct {
	struct file *file;
	enum pid_type pid_type;
};

struct file___with_owner {
	struct fown_struct f_owner;
};

#pragma clang attribute pop

/* By the address of an open file, the sandbox that its signals may not leave. */
PINNED_MAP(signal_files, HASH, BPF_F_NO_PREALLOC, 1 << 16, __u64, __u64);

static __always_inline void forget_file(__u64 file)
{
	if (bpf_map_lookup_elem(&signal_files, &file)) /* which takes no lock */
		bpf_map_delete_elem(&signal_files, &file);
}

/* Keeps a file's signals inside the caller's sandbox. If that cannot be noted, the call fails. */
static __always_inline int confine_signals(__u64 file)
{
	struct member *m = lsm_member();
	__u64 sandbox, *noted;

	if (!m)
		return 0;
	sandbox = m->sandbox;
	noted = bpf_map_lookup_elem(&signal_files, &file);
	if (noted) {
		*noted = sandbox; /* in place, so that no reader finds it missing */
		return 0;
	}
	bpf_map_update_elem(&signal_files, &file, &sandbox, BPF_NOEXIST);
	return bpf_map_lookup_elem(&signal_files, &file) ? 0 : -ENOMEM;
}

/* An outsider that shares the file, such as a terminal, takes it back by choosing its owner. */
static __always_inline int choose_owner(__u64 file)
{
	if (lsm_member())
		return confine_signals(file);
	forget_file(file);
	return 0;
}

SEC("lsm/file_fcntl")
int on_fcntl(__u64 *args)
{
	struct file *file = (void *)args[0];

	switch ((__u32)args[1]) {
	case F_SETOWN:
	case F_SETOWN_EX:
		return choose_owner((__u64)file);
	case F_SETFL:
		if (!(args[2] & ~file->f_flags & O_ASYNC))
			return 0;
		/* fall through: a terminal makes its foreground group the owner */
	case F_SETSIG:
	case F_SETLEASE:
	case F_NOTIFY:
		return confine_signals((__u64)file);
	}
	return 0;
}

SEC("lsm/file_ioctl")
int on_owner_ioctl(__u64 *args)
{
	switch ((__u32)args[1]) {
	case FIOSETOWN:
	case SIOCSPGRP:
		return choose_owner(args[0]);
	case FIOASYNC:
		return confine_signals(args[0]);
	}
	return 0;
}

SEC("lsm/file_free_security")
int on_file_free(__u64 *args)
{
	forget_file(args[0]);
	return 0;
}

static __always_inline __u64 file_of(struct fown_struct *owner)
{
	if (bpf_core_field_exists(struct fown_struct, file))
		return (__u64)BPF_CORE_READ(owner, file);
	return (__u64)owner - bpf_core_field_offset(struct file___with_owner, f_owner);
}

/* It is called for each process that would get the signal. */
SEC("lsm/file_send_sigiotask")
int on_file_signal(__u64 *args)
{
	struct task_struct *receiver = (void *)args[0];
	struct fown_struct *owner = nullable(&args[1]);
	__u64 file = file_of(owner);
	__u64 *sandbox = bpf_map_lookup_elem(&signal_files, &file);
	struct event_buffer *d;

	if (!sandbox || cgroup_of(receiver) == *sandbox)
		return 0;
	if (!bpf_map_lookup_elem(&members, sandbox))
		return -EPERM; /* it has ended, and has no log to add to */
	d = begin_event(EVENT_SIGNAL, *sandbox, NULL);
	if (d) {
		d->event.detail = pid_of(receiver);
		d->event.port = (int)args[2] ?: SIGIO;
		/* A group usually holds agentctl too. */
		d->event.quiet = BPF_CORE_READ(owner, pid_type) == PIDTYPE_PGID;
		submit_event(d);
	}
	return -EPERM;
}
