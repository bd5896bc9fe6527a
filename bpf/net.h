/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The network policy's tables, and the verdict that they give. */
#pragma once

#include "socket.h"

#define REFUSE 0
#define ALLOW 1

enum __attribute__((packed)) list {
	LIST_ADDRESSES, /* network.allow and network.deny by address */
	LIST_PEERS, /* network.listen */
};

/* Addresses that share their ports: an address rule's range, or one address of a resolved name. */
struct group {
	struct address address;
	__u8 bits;
} __attribute__((packed));
#define RESOLVED 255

struct range_key {
	__u32 prefix_bits;
	__u64 sandbox;
	enum list list;
	__u8 ipv4; /* keeps ::/0 from covering the mapped addresses */
	struct address address;
} __attribute__((packed));

struct port_key {
	__u32 prefix_bits;
	__u64 sandbox;
	struct group group;
	__u8 udp;
	__be16 port;
} __attribute__((packed));

#define KEY_BITS(key) (8 * (sizeof(key) - sizeof(__u32)))

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 22);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, struct range_key);
	__type(value, struct group);
} ranges SEC(".maps");

/* The value is ALLOW or REFUSE. */
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 24);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, struct port_key);
	__type(value, __u8);
} ports SEC(".maps");

/* One direction of a conversation, as the sandbox sees it. */
struct flow {
	struct address local, remote;
	__be16 local_port, remote_port;
	bool udp;
};

static __always_inline struct address mapped(__be32 ipv4)
{
	return (struct address){ .word = { 0, 0, bpf_htonl(0xffff), ipv4 } };
}

static __always_inline bool is_ipv4(const struct address *a)
{
	return !(a->word[0] | a->word[1] | (a->word[2] ^ bpf_htonl(0xffff)));
}

static __always_inline bool is_loopback(const struct address *a)
{
	if (is_ipv4(a))
		return bpf_ntohl(a->word[3]) >> 24 == 127;
	return !(a->word[0] | a->word[1] | a->word[2] | (a->word[3] ^ bpf_htonl(1)));
}

static __always_inline struct address loopback_like(const struct address *a)
{
	if (is_ipv4(a))
		return mapped(bpf_htonl(0x7f000001));
	return (struct address){ .word = { 0, 0, 0, bpf_htonl(1) } };
}

static __always_inline struct group *find_range(__u64 sandbox, enum list list,
						const struct address *a)
{
	struct range_key key = { KEY_BITS(key), sandbox, list, is_ipv4(a), *a };

	return bpf_map_lookup_elem(&ranges, &key);
}

/* An address rule that covers the port decides; otherwise the address must come from a lookup. */
static __noinline bool policy_allows(__u64 sandbox, const struct flow *f)
{
	struct port_key key = { KEY_BITS(key), sandbox, .udp = f->udp, .port = f->remote_port };
	struct group *range = find_range(sandbox, LIST_ADDRESSES, &f->remote);
	__u8 *verdict = NULL;

	if (range) {
		key.group = *range;
		verdict = bpf_map_lookup_elem(&ports, &key);
	}
	if (!verdict) {
		key.group = (struct group){ f->remote, RESOLVED };
		verdict = bpf_map_lookup_elem(&ports, &key);
	}
	return verdict && *verdict == ALLOW;
}

static __always_inline struct bpf_sock *find_socket(void *ctx, const struct flow *f, __be16 from)
{
	union {
		struct tuple4 v4;
		struct tuple6 v6;
	} t = {};

	if (is_ipv4(&f->remote)) {
		t.v4 = (struct tuple4){ f->local.word[3], f->remote.word[3], from, f->remote_port };
		if (f->udp)
			return bpf_sk_lookup_udp(ctx, (void *)&t, sizeof(t.v4), BPF_F_CURRENT_NETNS,
						 0);
		return bpf_sk_lookup_tcp(ctx, (void *)&t, sizeof(t.v4), BPF_F_CURRENT_NETNS, 0);
	}
	__builtin_memcpy(t.v6.source, &f->local, sizeof(f->local));
	__builtin_memcpy(t.v6.destination, &f->remote, sizeof(f->remote));
	t.v6.source_port = from;
	t.v6.destination_port = f->remote_port;
	if (f->udp)
		return bpf_sk_lookup_udp(ctx, (void *)&t, sizeof(t.v6), BPF_F_CURRENT_NETNS, 0);
	return bpf_sk_lookup_tcp(ctx, (void *)&t, sizeof(t.v6), BPF_F_CURRENT_NETNS, 0);
}

enum receiver {
	RECEIVER_NONE,
	RECEIVER_OTHER,
	RECEIVER_OWN,
	RECEIVER_RESOLVER
};

/*
 * Tells whose socket would receive a flow. Only loopback counts: a listener on the wildcard
 * address, or one bound with IP_FREEBIND, would be found for a remote host's address too.
 */
static __always_inline enum receiver receiver_of(void *ctx, __u64 sandbox, const struct flow *f)
{
	enum receiver who = RECEIVER_OTHER;
	struct socket_state *state;
	struct bpf_sock *sk;

	if (!is_loopback(&f->remote))
		return RECEIVER_OTHER;
	sk = find_socket(ctx, f, f->local_port);
	if (!sk) /* a socket in TIME_WAIT hides the listener */
		sk = find_socket(ctx, f, 0);
	if (!sk)
		return RECEIVER_NONE;
	state = bpf_sk_storage_get(&sockets, sk, NULL, 0);
	if (state && state->resolver)
		who = RECEIVER_RESOLVER;
	else if (state && state->sandbox == sandbox)
		who = RECEIVER_OWN;
	bpf_sk_release(sk);
	return who;
}

/* The process behind a call: on older kernels the broker makes it, for the socket's creator. */
static __always_inline struct task_struct *caller(const struct socket_state *state)
{
	struct task_struct *creator = (void *)state->creator;
	struct task_struct *task = (void *)bpf_get_current_task();
	/* In Linux 6.1 the packet hooks have no helper for this. */
	__u64 cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id);

	if (cgroup == state->sandbox)
		return task;
	return BPF_CORE_READ(creator, start_time) == state->creator_start ? creator : NULL;
}

static __noinline void report(enum event_type type, const struct socket_state *state,
			      const struct flow *f, bool allowed, enum receiver who)
{
	__u64 sandbox = state->sandbox; /* which is the id of its processes' cgroup */
	struct member *m = bpf_map_lookup_elem(&members, &sandbox);
	struct draft *d;

	if (allowed && !(m && m->flags & MEMBER_AUDIT_CONNECT))
		return;
	d = begin_event(type, sandbox, type == EVENT_CONNECT ? caller(state) : NULL);
	if (!d)
		return;
	d->event.address = f->remote;
	d->event.port = bpf_ntohs(type == EVENT_CONNECT ? f->remote_port : f->local_port);
	d->event.udp = f->udp;
	d->event.allowed = allowed;
	d->event.detail = who == RECEIVER_NONE;
	submit_event(d);
}
