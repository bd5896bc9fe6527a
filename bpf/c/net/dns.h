/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Steers every DNS query to the daemon's resolver, and tells that whose query it is. */
#pragma once

#include "names.h"
#include "undelivered.h"

#define DNS_PORT bpf_htons(53)

/* The resolver's loopback ports, by 2 * ipv6 + udp. */
PINNED_MAP(resolver_ports, ARRAY, 0, 4, __u32, __u16);

struct query_key {
	struct address source;
	__be16 port;
	__be16 id; /* of a query over UDP */
	__u32 udp;
};

struct sender {
	__u64 sandbox;
	__u32 pid, ppid;
};

/* Tells the resolver which sandbox a query came from. */
PINNED_MAP(queries, LRU_HASH, 0, 1 << 14, struct query_key, struct sender);

/*
 * All sandboxes share that map and the resolver's sockets. So that none can fill them, each may
 * send only so many queries a second beyond those that are answered.
 */
#define MAX_UNANSWERED 2048
#define BACKLOG_NS 1000000000

struct backlog {
	__u64 since;
	__s64 unanswered;
};

/* By sandbox. */
PINNED_MAP(backlogs, LRU_HASH, 0, 1 << 10, __u64, struct backlog);

/* The longest name fits, with a cookie or a subnet. A longer query is just not kept. */
#define KEPT_QUERY_SIZE 340

struct kept_query {
	__u64 time; /* CLOCK_MONOTONIC */
	__u32 size;
	__u8 bytes[KEPT_QUERY_SIZE];
};

/* Each query over UDP, until the resolver has dealt with it. The next daemon answers what is left. */
PINNED_MAP(kept_queries, LRU_HASH, 0, 1 << 12, struct query_key, struct kept_query);

/* Queries wait this long for the next daemon, from the first that found none. Then they fail at once. */
#define OUTAGE_PATIENCE_NS 30000000000ULL

/* When that first one was sent, or 0; by the same index as resolver_ports. */
PINNED_MAP(outages, ARRAY, 0, 4, __u32, __u64);

static __always_inline __u32 resolver_index(const struct flow *f)
{
	return 2 * !is_ipv4(&f->remote) + f->udp;
}

/* Tells whether the resolver is there, or has been gone for so short a time that a query may wait. */
static __always_inline bool expect_resolver(const struct flow *f, enum receiver who)
{
	__u32 which = resolver_index(f);
	__u64 *since = bpf_map_lookup_elem(&outages, &which);
	__u16 *port = bpf_map_lookup_elem(&resolver_ports, &which);

	if (!since || !port)
		return false;
	if (who == RECEIVER_RESOLVER) {
		if (*since)
			*since = 0;
		return true;
	}
	if (bpf_htons(*port) != f->remote_port) /* it is back, on another port */
		return false;
	if (!*since)
		*since = bpf_ktime_get_ns();
	return bpf_ktime_get_ns() < *since + OUTAGE_PATIENCE_NS;
}

/* Tells whether the other end is where steer_query() last pointed the socket. */
static __always_inline bool is_steered(const struct socket_state *state, const struct flow *f)
{
	return state->dns_port && state->dns_port == f->remote_port && is_loopback(&f->remote);
}

/* Points a call that is addressed to port 53 at the resolver instead. */
static __always_inline int steer_query(struct bpf_sock_addr *ctx, bool ipv6,
				       struct socket_state *state, struct flow *f)
{
	__u32 which = resolver_index(f);
	__u16 *port = bpf_map_lookup_elem(&resolver_ports, &which);
	enum receiver who;

	if (!port || !*port)
		return REFUSE;
	state->dns_server = f->remote;
	state->dns_port = f->remote_port = bpf_htons(*port);
	f->remote = f->local;
	state->by_receiver = true;
	set_address(ctx, ipv6, f->remote, f->remote_port);
	/* While the daemon is down, anyone could have its port. send_query() deals with that. */
	who = receiver_of(ctx, state->sandbox, f, true);
	return expect_resolver(f, who) && begin_stream(ctx->sk, f, NOT_ADMITTED);
}

/* Shows the server that was asked in place of the resolver, since clients check who answers. */
static __always_inline int restore_server(struct bpf_sock_addr *ctx, bool ipv6)
{
	struct socket_state *state = bpf_sk_storage_get(&sockets, ctx->sk, NULL, 0);
	struct address from = get_address(ctx, ipv6);

	if (state && state->dns_port && state->dns_port == (__be16)ctx->user_port &&
	    is_loopback(&from))
		set_address(ctx, ipv6, state->dns_server, DNS_PORT);
	return ALLOW;
}

static __always_inline bool count_query(__u64 sandbox)
{
	struct backlog *b = bpf_map_lookup_elem(&backlogs, &sandbox);
	struct backlog fresh = { bpf_ktime_get_ns(), 1 };

	if (!b)
		bpf_map_update_elem(&backlogs, &sandbox, &fresh, BPF_NOEXIST);
	else if (fresh.since > b->since + BACKLOG_NS)
		*b = fresh;
	else if (b->unanswered < MAX_UNANSWERED)
		__sync_fetch_and_add(&b->unanswered, 1);
	else
		return false;
	return true;
}

static __always_inline void count_answer(__u64 sandbox)
{
	struct backlog *b = bpf_map_lookup_elem(&backlogs, &sandbox);

	if (b && b->unanswered > 0)
		__sync_fetch_and_add(&b->unanswered, -1);
}

static __always_inline void keep_query(struct __sk_buff *skb, const struct query_key *key,
				       __u32 payload)
{
	static const struct kept_query blank; /* too large for the stack */
	__u64 last = skb->len - payload - 1;
	struct kept_query *kept;

	barrier_var(last); /* older verifiers cannot tell that a size is not 0 */
	if (last >= KEPT_QUERY_SIZE || bpf_map_update_elem(&kept_queries, key, &blank, BPF_ANY))
		return;
	kept = bpf_map_lookup_elem(&kept_queries, key);
	if (!kept || bpf_skb_load_bytes(skb, payload, kept->bytes, last + 1))
		return;
	kept->time = bpf_ktime_get_ns();
	kept->size = last + 1;
}

static __always_inline int note_query(struct __sk_buff *skb, const struct socket_state *state,
				      const struct packet *p)
{
	struct query_key key = { p->flow.local, p->flow.local_port, .udp = p->flow.udp };
	struct task_struct *task = caller(state);
	struct sender sender = { state->sandbox, pid_of(task),
				 pid_of(BPF_CORE_READ(task, real_parent)) };

	if (key.udp && bpf_skb_load_bytes(skb, p->payload, &key.id, sizeof(key.id)))
		return REFUSE;
	/* With UDP_SEGMENT, one packet here would be many queries there. */
	if ((key.udp && skb->gso_size) || !count_query(state->sandbox))
		return REFUSE;
	if (bpf_map_update_elem(&queries, &key, &sender, BPF_ANY))
		return REFUSE;
	if (key.udp)
		keep_query(skb, &key, p->payload);
	return ALLOW;
}

/* Only the resolver may get a query. While it is down, a datagram is kept, and TCP tries again. */
static __always_inline int send_query(struct __sk_buff *skb, const struct socket_state *state,
				      const struct packet *p, enum receiver who, bool offered)
{
	if (!expect_resolver(&p->flow, who))
		return end_packet(skb, offered, LABEL_BOUNCE);
	if (note_query(skb, state, p) == REFUSE)
		return REFUSE;
	return who == RECEIVER_RESOLVER ? ALLOW : end_packet(skb, offered, LABEL_DISCARD);
}
