/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a sandbox in a container has in place of the host's terminals and addresses. */
#pragma once

#include "event.h"

#define CONTAINER_ADDRESSES 8

struct container {
	__u32 devpts; /* the device of its /dev/pts */
	bool own_network;
	struct address addresses[CONTAINER_ADDRESSES];
};

/* By sandbox. */
PINNED_MAP(containers, HASH, BPF_F_NO_PREALLOC, 1 << 14, __u64, struct container);

static __always_inline bool container_has(const struct container *c, const struct address *a)
{
	for (int i = 0; i < CONTAINER_ADDRESSES; i++) {
		const __be32 *own = c->addresses[i].word;

		if (!((own[0] ^ a->word[0]) | (own[1] ^ a->word[1]) | (own[2] ^ a->word[2]) |
		      (own[3] ^ a->word[3])))
			return true;
	}
	return false;
}
