/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What agentd keeps with a socket. */
#pragma once

#include "event.h"

/*
 * Every IP socket made in a sandbox has one, as have the resolver's, and the Unix sockets that an
 * attached process had bound. Accepted sockets inherit it.
 */
struct socket_state {
	__u64 sandbox;
	/* The task that made the socket. It is only ever probed, and checked against its start time. */
	__u64 creator, creator_start;
	/* Where the last DNS query was addressed, and the resolver's port that it was sent to. */
	struct address dns_server;
	__be16 dns_port;
	bool resolver;
	/* Set if connect() let it through only because of whose socket was listening. */
	bool by_receiver;
	/* The sandbox's proxy made it. The proxy judges its own peers, so no rule applies here. */
	bool proxy;
};

PINNED_MAP(sockets, SK_STORAGE, BPF_F_NO_PREALLOC | BPF_F_CLONE, 0, int, struct socket_state);

/* Returns the name of a Unix socket. That of an abstract one starts with a NUL. */
static __always_inline const char *unix_name(struct unix_sock *sk, __u64 *size)
{
	struct unix_address *address = BPF_CORE_READ(sk, addr);

	*size = (BPF_CORE_READ(address, len) - sizeof(__u16)) & 127; /* less the family */
	return (void *)address + bpf_core_field_offset(address->name) + sizeof(__u16);
}

static __always_inline void append_abstract_name(struct event_buffer *d, struct unix_sock *sk)
{
	__u64 size;
	const char *name = unix_name(sk, &size);

	if (!bpf_probe_read_kernel(data_of(d), size, name))
		d->size += size;
}
