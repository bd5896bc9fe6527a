/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Leads a sandbox's connections to a private registry to its proxy, which has the token. */
#pragma once

#include "peer.h"

struct diversion_key {
	__u64 sandbox;
	struct address remote;
	__u64 remote_port; /* as on the wire */
};

/*
 * The value is the proxy's port. It is 0 for that port itself, which only a diverted connection may
 * reach, since only that has been judged. The unspecified address marks a registry's port number.
 * A port that leads to itself is the one from which requests go on to the caller's own proxy.
 */
PINNED_MAP(diversions, HASH, BPF_F_NO_PREALLOC, 1 << 18, struct diversion_key, __be16);

static __always_inline __be16 *diversion_of(__u64 sandbox, const struct flow *f)
{
	struct diversion_key key = { sandbox, f->remote, f->remote_port };

	return bpf_map_lookup_elem(&diversions, &key);
}

/* The name check goes on as if the connection went where it was addressed. */
static __always_inline void divert(struct bpf_sock_addr *ctx, bool ipv6, struct socket_state *state,
				   __be16 port)
{
	state->by_receiver = true; /* if the proxy has died, anyone could have its port */
	set_address(ctx, ipv6, mapped(bpf_htonl(0x7f000001)), port);
}

/* Keeps a proxy from handing a token to a sandbox that has taken the port of a registry on this host. */
static __always_inline bool proxy_may_reach(void *ctx, __u64 sandbox, const struct flow *f,
					    bool is_local)
{
	struct diversion_key key = { sandbox, .remote_port = f->remote_port };
	struct socket_state *state;
	struct bpf_sock *sk;

	if (f->udp || !is_local || !bpf_map_lookup_elem(&diversions, &key))
		return true;
	sk = find_socket(ctx, f, f->local_port);
	if (!sk) /* a socket in TIME_WAIT hides the listener */
		sk = find_socket(ctx, f, 0);
	if (!sk)
		return true;
	state = bpf_sk_storage_get(&sockets, sk, NULL, 0);
	bpf_sk_release(sk);
	return !state;
}
