/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Signals for the task that a program runs in. */
#pragma once

#include "../common/kernel.h"

#define SIGKILL 9
#define SIGSTOP 19
#define EBUSY 16
#define MAX_TRIES (1 << 16)

struct signalling {
	int signal;
	long error;
};

/* Each processor can hold one signal that is on its way. */
static long try_signal(__u32 try, struct signalling *s)
{
	s->error = bpf_send_signal(s->signal);
	return s->error != -EBUSY;
}

/* Returns 0 or the error, which is -EBUSY if no try found room. */
static __always_inline long send_signal(int signal)
{
	struct signalling s = { signal, -EBUSY };

	bpf_loop(MAX_TRIES, try_signal, &s, 0);
	return s.error;
}
