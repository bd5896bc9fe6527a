/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Who is at the other end of a conversation, and whether the policy allows it. */
#pragma once

#include "packet.h"
#include "../common/socket.h"

enum admission {
	NOT_ADMITTED,
	BY_ADDRESS,
	BY_LOOKUP,
	TO_ONWARD_PORT /* of the sandbox's proxy, which sends on whatever passes the name check */
};

/* An address rule that covers the port decides; otherwise the address must come from a lookup. */
static __always_inline enum admission admission_of(__u64 sandbox, const struct flow *f)
{
	struct group resolved = { f->remote, RESOLVED };
	__u64 rules = rules_of(sandbox);
	enum ruling r = ruling_on(rules, find_range(rules, LIST_ADDRESSES, &f->remote), f->udp,
				  f->remote_port);

	if (r != UNLISTED)
		return r == ALLOWED ? BY_ADDRESS : NOT_ADMITTED;
	return ruling_on(rules, &resolved, f->udp, f->remote_port) == ALLOWED ? BY_LOOKUP :
										NOT_ADMITTED;
}

/* Tells whether network.listen covers the other end. */
static __always_inline bool is_peer(__u64 sandbox, const struct flow *f)
{
	return find_range(rules_of(sandbox), LIST_PEERS, &f->remote);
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
	RECEIVER_OTHER, /* first, so that it is what an event without one has */
	RECEIVER_NONE,
	RECEIVER_OWN,
	RECEIVER_RESOLVER,
	RECEIVER_FOREIGN_PROXY /* no rule opens another sandbox's credentials */
};

#define LOOPBACK_DEVICE 1

/* This host's addresses, as the daemon last saw them. The packet hooks go by the device instead. */
PINNED_MAP(own_addresses, HASH, BPF_F_NO_PREALLOC, 1 << 12, struct address, bool);

/*
 * Tells whose socket would receive a flow, if that is local to this host. A listener on the wildcard
 * address, or one bound with IP_FREEBIND, would be found for a remote host's address too.
 */
static __always_inline enum receiver receiver_of(void *ctx, __u64 sandbox, const struct flow *f,
						 bool is_local)
{
	enum receiver who = RECEIVER_OTHER;
	struct socket_state *state;
	struct bpf_sock *sk;

	if (!is_local)
		return RECEIVER_OTHER;
	sk = find_socket(ctx, f, f->local_port);
	if (!sk) /* a socket in TIME_WAIT hides the listener */
		sk = find_socket(ctx, f, 0);
	if (!sk) /* Other addresses may be forwarded, as to a container. */
		return is_loopback(&f->remote) ? RECEIVER_NONE : RECEIVER_OTHER;
	state = bpf_sk_storage_get(&sockets, sk, NULL, 0);
	if (state && state->resolver)
		who = RECEIVER_RESOLVER;
	else if (state && state->proxy && f->udp)
		who = RECEIVER_OTHER;
	else if (state && state->proxy && state->sandbox != sandbox)
		who = RECEIVER_FOREIGN_PROXY;
	else if (state && state->sandbox == sandbox)
		who = RECEIVER_OWN;
	bpf_sk_release(sk);
	return who;
}

/* The process behind a call: on older kernels the broker makes it, for the socket's creator. */
static __always_inline struct task_struct *caller(const struct socket_state *state)
{
	struct task_struct *creator = (void *)state->creator;
	struct task_struct *task = current_task();

	/* In Linux 6.1 the packet hooks cannot call bpf_get_current_cgroup_id(). */
	if (cgroup_of(task) == state->sandbox)
		return task;
	return BPF_CORE_READ(creator, start_time) == state->creator_start ? creator : NULL;
}

static __always_inline bool has_flag(__u64 sandbox, enum member_flags flag)
{
	struct member *m = bpf_map_lookup_elem(&members, &sandbox); /* by its processes' cgroup */

	return m && m->flags & flag;
}

/* Ends an event's data with a NUL and a socket's cookie, by which the daemon pairs its events. */
static __always_inline void append_cookie(struct event_buffer *d, __u64 cookie)
{
	char *end = data_of(d);

	end[0] = 0;
	if (!bpf_probe_read_kernel(end + 1, sizeof(cookie), &cookie))
		d->size += 1 + sizeof(cookie);
}

static __noinline void report(enum event_type type, const struct socket_state *state,
			      const struct flow *f, bool allowed, enum receiver who)
{
	struct event_buffer *d;

	if (allowed && !has_flag(state->sandbox, MEMBER_AUDIT_CONNECT))
		return;
	d = begin_event(type, state->sandbox, type == EVENT_CONNECT ? caller(state) : NULL);
	if (!d)
		return;
	d->event.address = f->remote;
	d->event.port = bpf_ntohs(type == EVENT_CONNECT ? f->remote_port : f->local_port);
	d->event.udp = f->udp;
	d->event.allowed = allowed;
	d->event.detail = who;
	if (f->stream)
		append_cookie(d, f->stream);
	submit_event(d);
}

/* The addresses are the socket's own, whatever NAT has made of the packet's. */
struct doomed_socket {
	__u64 cookie;
	struct address local, remote;
	__u16 local_port, remote_port;
	__u32 device;
};

/* Has the daemon reset a connection. A program can only drop, which leaves the sender waiting. */
static __always_inline void ask_to_destroy(struct __sk_buff *skb, struct bpf_sock *sk,
					   __u64 sandbox)
{
	struct {
		struct event event;
		struct doomed_socket socket;
	} *record = bpf_ringbuf_reserve(&events, sizeof(*record), 0);
	struct doomed_socket *s;

	if (!record)
		return;
	record->event = (struct event){ .sandbox = sandbox, .type = EVENT_DESTROY };
	s = &record->socket;
	s->cookie = bpf_get_socket_cookie(skb);
	s->local_port = sk->src_port;
	s->remote_port = bpf_ntohs(sk->dst_port);
	s->device = sk->bound_dev_if;
	s->local = mapped(sk->src_ip4);
	s->remote = mapped(sk->dst_ip4);
	if (skb->protocol != bpf_htons(ETH_P_IP)) {
		s->local = (struct address){ .word = { sk->src_ip6[0], sk->src_ip6[1],
						       sk->src_ip6[2], sk->src_ip6[3] } };
		s->remote = (struct address){ .word = { sk->dst_ip6[0], sk->dst_ip6[1],
							sk->dst_ip6[2], sk->dst_ip6[3] } };
	}
	bpf_ringbuf_submit(record, 0);
}

FOR_GO(struct, doomed_socket);
