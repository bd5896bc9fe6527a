// SPDX-License-Identifier: MIT OR GPL-2.0-only

/*
 * The network policy, attached once to the cgroup above all of one daemon's sandboxes. A socket
 * that belongs to no known sandbox is refused everything.
 *
 * The socket hooks steer DNS and judge TCP at connect(). The packet hooks see to it that what is
 * sent is what was judged. A UDP socket's connect() is not judged, because programs call it just
 * to learn a route.
 */
#include "../common/container.h"
#include "divert.h"
#include "dns.h"

#define ECONNREFUSED 111

struct exchange_key {
	__u64 socket;
	struct address remote;
	__u64 remote_port;
};

/* UDP conversations. The value says whether the peer began it, in which case it may be answered. */
PINNED_MAP(exchanges, LRU_HASH, 0, 1 << 14, struct exchange_key, bool);

SEC("cgroup/sock_create")
int on_create(struct bpf_sock *sk)
{
	struct task_struct *task = current_task();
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

/* It is a global function so that the verifier follows its loop only once. */
__noinline int is_own_address(__u64 sandbox, const struct address *a)
{
	struct container *c = bpf_map_lookup_elem(&containers, &sandbox);
	struct address key; /* Linux 6.1 takes none from a global function's argument */

	if (!a)
		return false;
	key = *a;
	if (c && c->own_network)
		return container_has(c, &key);
	return bpf_map_lookup_elem(&own_addresses, &key) != NULL;
}

/* Judges the address of a connect() or, if sending, of a sendmsg(). */
static __always_inline int judge_address(struct bpf_sock_addr *ctx, bool ipv6, bool sending)
{
	struct socket_state *state = bpf_sk_storage_get(&sockets, ctx->sk, NULL, 0);
	struct flow f = { .remote = get_address(ctx, ipv6), .remote_port = ctx->user_port };
	enum admission admitted;
	enum receiver who;
	bool allowed, is_local;
	__be16 *proxy_port;

	if (!state)
		return REFUSE;
	f.udp = ctx->protocol == IPPROTO_UDP;
	f.local = loopback_like(&f.remote);
	if (state->proxy)
		return proxy_may_reach(ctx, state->sandbox, &f, is_loopback(&f.remote));
	if (f.remote_port == DNS_PORT)
		return steer_query(ctx, ipv6, state, &f);
	if (f.udp && !sending)
		return ALLOW;
	/* The kernel takes the unspecified address for this host. */
	if (!f.remote.word[3] &&
	    (is_ipv4(&f.remote) || !(f.remote.word[0] | f.remote.word[1] | f.remote.word[2])))
		f.remote = f.local;
	is_local = is_loopback(&f.remote) || is_own_address(state->sandbox, &f.remote);
	admitted = admission_of(state->sandbox, &f);
	if (f.udp) {
		/* The firewall would refuse it before the packet hook could, and cannot name the process. */
		if (admitted || is_local || is_peer(state->sandbox, &f))
			return ALLOW;
		report(EVENT_CONNECT, state, &f, false, RECEIVER_OTHER);
		return REFUSE;
	}
	who = receiver_of(ctx, state->sandbox, &f, is_local);
	/* No rule counts for these. So the sandbox's own server never gets a name check. */
	if (who == RECEIVER_OWN || who == RECEIVER_FOREIGN_PROXY)
		admitted = NOT_ADMITTED;
	proxy_port = diversion_of(state->sandbox, &f);
	if (proxy_port && !*proxy_port) {
		admitted = NOT_ADMITTED;
		who = RECEIVER_OTHER;
	}
	if (proxy_port && *proxy_port == f.remote_port && who == RECEIVER_OWN)
		admitted = TO_ONWARD_PORT;
	state->by_receiver = !admitted;
	state->dns_port = 0; /* a socket can be connected again */
	allowed = (admitted || who == RECEIVER_OWN) && begin_stream(ctx->sk, &f, admitted);
	if (allowed && admitted)
		f.stream = bpf_get_socket_cookie(ctx);
	report(EVENT_CONNECT, state, &f, allowed, who);
	/* Whoever waits for their own server to come up expects the usual error until it has. */
	if (!allowed && who == RECEIVER_NONE)
		bpf_set_retval(-ECONNREFUSED);
	if (allowed && admitted && proxy_port)
		divert(ctx, ipv6, state, *proxy_port);
	return allowed;
}

#define ON_ADDRESS(hook, result)                 \
	SEC("cgroup/" #hook)                     \
	int on_##hook(struct bpf_sock_addr *ctx) \
	{                                        \
		return result;                   \
	}

ON_ADDRESS(connect4, judge_address(ctx, false, false))
ON_ADDRESS(connect6, judge_address(ctx, true, false))
ON_ADDRESS(sendmsg4, judge_address(ctx, false, true))
ON_ADDRESS(sendmsg6, judge_address(ctx, true, true))
ON_ADDRESS(recvmsg4, restore_server(ctx, false))
ON_ADDRESS(recvmsg6, restore_server(ctx, true))
ON_ADDRESS(getpeername4, restore_server(ctx, false))
ON_ADDRESS(getpeername6, restore_server(ctx, true))

static __always_inline struct exchange_key exchange_of(struct __sk_buff *skb, const struct flow *f)
{
	return (struct exchange_key){ bpf_get_socket_cookie(skb), f->remote, f->remote_port };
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
		return proxy_may_reach(skb, state->sandbox, &p.flow,
				       skb->ifindex == LOOPBACK_DEVICE);
	/* connect() saw the address before any NAT, which is the one that rules name. */
	if (!p.flow.udp && !state->by_receiver)
		return ALLOW;
	who = receiver_of(skb, state->sandbox, &p.flow, skb->ifindex == LOOPBACK_DEVICE);
	if (who == RECEIVER_RESOLVER || is_steered(state, &p.flow))
		return send_query(skb, state, &p, who, offered);
	if (who == RECEIVER_OWN)
		return ALLOW;
	/* The listener has closed since connect(). If nobody took its place, a reset will answer. */
	if (!p.flow.udp && who == RECEIVER_NONE)
		return offered ? end_packet(skb, offered, LABEL_BOUNCE) : ALLOW;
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
	/* Programs often send to a closed port, as for metrics. That must not fail the send. */
	if (!allowed && who == RECEIVER_NONE && is_localhost(&p.flow.remote)) {
		report(EVENT_CONNECT, state, &p.flow, false, RECEIVER_NONE);
		return end_packet(skb, offered, LABEL_BOUNCE);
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
		if (is_steered(state, &p.flow)) {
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
