// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * The network policy, attached once to the cgroup above all of one daemon's sandboxes. A socket
 * that belongs to no known sandbox is refused everything.
 *
 * The socket hooks steer DNS and judge TCP at connect(). The packet hooks see to it that what is
 * sent is what was judged. A UDP socket's connect() is not judged, because programs call it just
 * to learn a route.
 */
#include "names.h"
#include "undelivered.h"

#define DNS_PORT bpf_htons(53)
#define ECONNREFUSED 111

/* The resolver's loopback ports, by 2 * ipv6 + udp. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 4);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, __u32);
	__type(value, __u16);
} resolver_ports SEC(".maps");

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
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 14);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, struct query_key);
	__type(value, struct sender);
} queries SEC(".maps");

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

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 10);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, __u64); /* a sandbox */
	__type(value, struct backlog);
} backlogs SEC(".maps");

/* The longest name fits, with a cookie or a subnet. A longer query is just not kept. */
#define KEPT_QUERY_SIZE 340

struct kept_query {
	__u64 time; /* CLOCK_MONOTONIC */
	__u32 size;
	__u8 bytes[KEPT_QUERY_SIZE];
};

/* Each query over UDP, until the resolver has dealt with it. The next daemon answers what is left. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 12);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, struct query_key);
	__type(value, struct kept_query);
} kept_queries SEC(".maps");

/* Queries wait this long for the next daemon, from the first that found none. Then they fail at once. */
#define OUTAGE_PATIENCE_NS 30000000000ULL

/* When that first one was sent, or 0; by the same index as resolver_ports. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 4);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, __u32);
	__type(value, __u64);
} outages SEC(".maps");

static __always_inline __u32 resolver_index(const struct flow *f)
{
	return 2 * !is_ipv4(&f->remote) + f->udp;
}

/* Tells whether a query can count on the resolver: it is there, or has not been gone for long. */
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

/* Tells whether the socket takes the other end for a name server. */
static __always_inline bool is_lookup(const struct socket_state *state, const struct flow *f)
{
	return state->dns_port && state->dns_port == f->remote_port && is_loopback(&f->remote);
}

struct exchange_key {
	__u64 socket;
	struct address remote;
	__u64 remote_port;
};

/* UDP conversations. The value says whether the peer began it, in which case it may be answered. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 14);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, struct exchange_key);
	__type(value, bool);
} exchanges SEC(".maps");

SEC("cgroup/sock_create")
int on_create(struct bpf_sock *sk)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct member *m = current_member();
	struct socket_state *state;

	/* The other hooks know only these two. */
	if (!m || !((sk->type == SOCK_STREAM && sk->protocol == IPPROTO_TCP) ||
		    (sk->type == SOCK_DGRAM && sk->protocol == IPPROTO_UDP)))
		return REFUSE;
	state = bpf_sk_storage_get(&sockets, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	if (!state)
		return REFUSE;
	task = BPF_CORE_READ(task, group_leader);
	state->sandbox = m->sandbox;
	state->proxy = m->flags & MEMBER_PROXY;
	state->creator = (__u64)task;
	state->creator_start = BPF_CORE_READ(task, start_time);
	return ALLOW;
}

static __always_inline struct address get_address(struct bpf_sock_addr *ctx, bool ipv6)
{
	if (!ipv6)
		return mapped(ctx->user_ip4);
	return (struct address){ .word = { ctx->user_ip6[0], ctx->user_ip6[1], ctx->user_ip6[2],
					   ctx->user_ip6[3] } };
}

static __always_inline void set_address(struct bpf_sock_addr *ctx, bool ipv6, struct address a,
					__be16 port)
{
	if (ipv6) {
		ctx->user_ip6[0] = a.word[0];
		ctx->user_ip6[1] = a.word[1];
		ctx->user_ip6[2] = a.word[2];
		ctx->user_ip6[3] = a.word[3];
	} else {
		ctx->user_ip4 = a.word[3];
	}
	ctx->user_port = port;
}

static __always_inline bool is_peer(__u64 sandbox, const struct flow *f)
{
	return find_range(rules_of(sandbox), LIST_PEERS, &f->remote);
}

static __always_inline int address(struct bpf_sock_addr *ctx, bool ipv6, bool sending)
{
	struct socket_state *state = bpf_sk_storage_get(&sockets, ctx->sk, NULL, 0);
	struct flow f = { .remote = get_address(ctx, ipv6), .remote_port = ctx->user_port };
	enum admission by;
	enum receiver who;
	bool allowed, stays;

	if (!state)
		return REFUSE;
	if (state->proxy)
		return ALLOW;
	f.udp = ctx->protocol == IPPROTO_UDP;
	f.local = loopback_like(&f.remote);
	if (f.remote_port == DNS_PORT) {
		__u32 which = resolver_index(&f);
		__u16 *port = bpf_map_lookup_elem(&resolver_ports, &which);

		if (!port || !*port)
			return REFUSE;
		state->dns_server = f.remote;
		state->dns_port = f.remote_port = bpf_htons(*port);
		f.remote = f.local;
		state->by_receiver = true;
		set_address(ctx, ipv6, f.remote, f.remote_port);
		/* While the daemon is down, anyone could have its port. The packet hooks see to that. */
		who = receiver_of(ctx, state->sandbox, &f, true);
		return expect_resolver(&f, who) && begin_stream(ctx->sk, &f, NOT_ADMITTED);
	}
	if (f.udp && !sending)
		return ALLOW;
	/* The kernel takes the unspecified address for this host. */
	if (!f.remote.word[3] &&
	    (is_ipv4(&f.remote) || !(f.remote.word[0] | f.remote.word[1] | f.remote.word[2])))
		f.remote = f.local;
	stays = is_loopback(&f.remote) || bpf_map_lookup_elem(&own_addresses, &f.remote);
	by = admission_of(state->sandbox, &f);
	if (f.udp) {
		/* The firewall would refuse it before the packet hook could, and cannot name the process. */
		if (by || stays || is_peer(state->sandbox, &f))
			return ALLOW;
		report(EVENT_CONNECT, state, &f, false, RECEIVER_OTHER);
		return REFUSE;
	}
	who = receiver_of(ctx, state->sandbox, &f, stays);
	/* Its own server needs no rule, and gets no name check for having one. */
	if (who == RECEIVER_OWN || who == RECEIVER_FOREIGN_PROXY)
		by = NOT_ADMITTED;
	state->by_receiver = !by;
	state->dns_port = 0; /* a socket can be connected again */
	allowed = (by || who == RECEIVER_OWN) && begin_stream(ctx->sk, &f, by);
	if (allowed && by)
		f.stream = bpf_get_socket_cookie(ctx);
	report(EVENT_CONNECT, state, &f, allowed, who);
	/* Whoever waits for their own server to come up expects the usual error until it has. */
	if (!allowed && who == RECEIVER_NONE)
		bpf_set_retval(-ECONNREFUSED);
	return allowed;
}

SEC("cgroup/connect4")
int on_connect4(struct bpf_sock_addr *ctx)
{
	return address(ctx, false, false);
}

SEC("cgroup/connect6")
int on_connect6(struct bpf_sock_addr *ctx)
{
	return address(ctx, true, false);
}

SEC("cgroup/sendmsg4")
int on_sendmsg4(struct bpf_sock_addr *ctx)
{
	return address(ctx, false, true);
}

SEC("cgroup/sendmsg6")
int on_sendmsg6(struct bpf_sock_addr *ctx)
{
	return address(ctx, true, true);
}

/* Clients check that an answer comes from the server that they asked. */
static __always_inline int restore_server(struct bpf_sock_addr *ctx, bool ipv6)
{
	struct socket_state *state = bpf_sk_storage_get(&sockets, ctx->sk, NULL, 0);
	struct address from = get_address(ctx, ipv6);

	if (state && state->dns_port && state->dns_port == (__be16)ctx->user_port &&
	    is_loopback(&from))
		set_address(ctx, ipv6, state->dns_server, DNS_PORT);
	return ALLOW;
}

SEC("cgroup/recvmsg4")
int on_recvmsg4(struct bpf_sock_addr *ctx)
{
	return restore_server(ctx, false);
}

SEC("cgroup/recvmsg6")
int on_recvmsg6(struct bpf_sock_addr *ctx)
{
	return restore_server(ctx, true);
}

SEC("cgroup/getpeername4")
int on_getpeername4(struct bpf_sock_addr *ctx)
{
	return restore_server(ctx, false);
}

SEC("cgroup/getpeername6")
int on_getpeername6(struct bpf_sock_addr *ctx)
{
	return restore_server(ctx, true);
}

static __always_inline struct exchange_key exchange_of(struct __sk_buff *skb, const struct flow *f)
{
	return (struct exchange_key){ bpf_get_socket_cookie(skb), f->remote, f->remote_port };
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

/* A query reaches the resolver or nobody. Without it, a datagram is kept, and TCP tries again. */
static __always_inline int send_query(struct __sk_buff *skb, const struct socket_state *state,
				      const struct packet *p, enum receiver who, bool offered)
{
	if (!expect_resolver(&p->flow, who))
		return withhold(skb, offered, LABEL_BOUNCE);
	if (note_query(skb, state, p) == REFUSE)
		return REFUSE;
	return who == RECEIVER_RESOLVER ? ALLOW : withhold(skb, offered, LABEL_DISCARD);
}

SEC("cgroup_skb/egress")
int on_egress(struct __sk_buff *skb)
{
	bool *answering, allowed, offered, by_peer = false;
	struct exchange_key exchange;
	struct socket_state *state;
	struct bpf_sock *sk = socket_of(skb);
	struct packet p = {};
	enum receiver who;

	if (!sk || !parse(skb, &p, true) || (!p.flow.udp && !segment_passes(skb, sk, &p)))
		return REFUSE;
	if (!p.opening)
		return ALLOW;
	offered = take_offer(skb, sk);
	state = bpf_sk_storage_get(&sockets, sk, NULL, 0);
	if (!state)
		return REFUSE;
	if (state->proxy)
		return ALLOW;
	/* connect() saw the address before any NAT, which is the one that rules name. */
	if (!p.flow.udp && !state->by_receiver)
		return ALLOW;
	who = receiver_of(skb, state->sandbox, &p.flow, skb->ifindex == LOOPBACK_DEVICE);
	if (who == RECEIVER_RESOLVER || is_lookup(state, &p.flow))
		return send_query(skb, state, &p, who, offered);
	if (who == RECEIVER_OWN)
		return ALLOW;
	/* The listener has closed since connect(). If nobody took its place, a reset will answer. */
	if (!p.flow.udp && who == RECEIVER_NONE)
		return offered ? withhold(skb, offered, LABEL_BOUNCE) : ALLOW;
	if (!p.flow.udp) {
		report(EVENT_CONNECT, state, &p.flow, false, who);
		ask_to_destroy(skb, sk, state->sandbox);
		return REFUSE;
	}
	allowed = admission_of(state->sandbox, &p.flow);
	exchange = exchange_of(skb, &p.flow);
	answering = bpf_map_lookup_elem(&exchanges, &exchange);
	if (answering && (allowed || (*answering && is_peer(state->sandbox, &p.flow))))
		return ALLOW;
	if (allowed)
		bpf_map_update_elem(&exchanges, &exchange, &by_peer, BPF_NOEXIST);
	/* Programs send to a closed port unawares, as to a collector of metrics that is not running. */
	if (!allowed && who == RECEIVER_NONE && is_localhost(&p.flow.remote)) {
		report(EVENT_CONNECT, state, &p.flow, false, RECEIVER_NONE);
		return withhold(skb, offered, LABEL_BOUNCE);
	}
	report(EVENT_CONNECT, state, &p.flow, allowed, who == RECEIVER_NONE ? RECEIVER_OTHER : who);
	return allowed;
}

/* network.listen is judged here, not at bind(), since listen() can bind a socket by itself. */
SEC("cgroup_skb/ingress")
int on_ingress(struct __sk_buff *skb)
{
	struct exchange_key exchange;
	struct socket_state *state;
	struct packet p = {};
	bool waived, by_peer = true;
	struct bpf_sock *sk;

	if (!parse(skb, &p, false))
		return REFUSE;
	if (!p.opening)
		return ALLOW;
	sk = socket_of(skb);
	state = sk ? bpf_sk_storage_get(&sockets, sk, NULL, 0) : NULL;
	if (!state)
		return REFUSE;
	/* A drop would leave a stranger waiting. The proxy resets what is not from its sandbox. */
	if (state->proxy)
		return ALLOW;
	if (p.flow.udp) {
		if (is_lookup(state, &p.flow)) {
			/* Others can send from its port: at another address, or while it is down. */
			if (receiver_of(skb, state->sandbox, &p.flow, true) != RECEIVER_RESOLVER)
				return REFUSE;
			count_answer(state->sandbox);
			return ALLOW;
		}
		if (admission_of(state->sandbox, &p.flow))
			return ALLOW;
	}
	if (!is_peer(state->sandbox, &p.flow)) {
		/* The sandbox reaches its own servers whatever network.listen says. */
		if (receiver_of(skb, state->sandbox, &p.flow,
				skb->ingress_ifindex == LOOPBACK_DEVICE) == RECEIVER_OWN)
			return ALLOW;
		waived = has_flag(state->sandbox, MEMBER_AUDIT_ONLY);
		report(EVENT_ACCEPT, state, &p.flow, waived, RECEIVER_OTHER);
		return waived;
	}
	if (p.flow.udp) {
		exchange = exchange_of(skb, &p.flow);
		bpf_map_update_elem(&exchanges, &exchange, &by_peer, BPF_NOEXIST);
	}
	return ALLOW;
}
