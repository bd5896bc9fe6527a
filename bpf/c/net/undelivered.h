/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Ends a packet on loopback without an error for its sender.
 *
 * A packet for a closed port cannot just be let through, since anyone may bind the port before it
 * arrives. Nor can it just be dropped here, since that fails the send. So it is labelled, in its
 * priority, and the nftables table ends it on its way in, before any socket is looked for.
 */
#pragma once

#include "rules.h"

/* netfilter/rules.go has the same numbers. Only root could give a socket such a priority. */
enum packet_label {
	LABEL_OFFERED = 0xa6e70000, /* set by the table, which shows that it is in force */
	LABEL_BOUNCE, /* answer as a closed port does */
	LABEL_DISCARD,
};

/* A drop that UDP reports only to sockets with IP_RECVERR, as ENOBUFS. */
#define DROP_QUIETLY 2

struct __sk_buff___labelled {
	__u32 priority;
} __attribute__((preserve_access_index));

struct bpf_sock___labelled {
	__u32 priority;
} __attribute__((preserve_access_index));

/* Tells whether the table is in force, so that a label will work. It restores the priority. */
static __always_inline bool take_offer(struct __sk_buff *skb, struct bpf_sock *sk)
{
	struct __sk_buff___labelled *packet = (void *)skb;

	if (packet->priority != LABEL_OFFERED)
		return false;
	packet->priority = ((struct bpf_sock___labelled *)sk)->priority;
	return true;
}

/* Returns the egress hook's verdict for a packet that no socket may receive. */
static __always_inline int end_packet(struct __sk_buff *skb, bool offered, enum packet_label label)
{
	if (!offered)
		return DROP_QUIETLY;
	((struct __sk_buff___labelled *)skb)->priority = label;
	return ALLOW;
}
