/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads a packet's headers, and the address that is given to a socket call. */
#pragma once

#include "rules.h"

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_ACK 0x10
#define TCP_URG 0x20
#define UDP_HEADER_SIZE 8

/* One direction of a conversation, as the sandbox sees it. */
struct flow {
	struct address local, remote;
	__be16 local_port, remote_port;
	bool udp;
	__u64 stream; /* the socket's cookie, if the name check is about to read it */
};

struct packet {
	struct flow flow;
	__u32 payload; /* its offset */
	__u32 sequence;
	__u8 flags;
	bool opening; /* a datagram, or a segment that asks for a connection */
};

/*
 * It fails for IP options and extension headers, since a source route would send the packet
 * somewhere other than where it was judged to go.
 */
static __always_inline bool parse(struct __sk_buff *skb, struct packet *p, bool outgoing)
{
	struct address *source = outgoing ? &p->flow.local : &p->flow.remote;
	struct address *destination = outgoing ? &p->flow.remote : &p->flow.local;
	struct tcp_header tcp;
	__u8 protocol;
	__u32 at;

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		struct ipv4_header ip;

		if (bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)) || ip.version_length != 0x45)
			return false;
		*source = mapped(ip.source);
		*destination = mapped(ip.destination);
		protocol = ip.protocol;
		at = sizeof(ip);
	} else {
		struct ipv6_header ip;

		if (bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)))
			return false;
		__builtin_memcpy(source, ip.source, sizeof(*source));
		__builtin_memcpy(destination, ip.destination, sizeof(*destination));
		protocol = ip.protocol;
		at = sizeof(ip);
	}
	if (protocol == IPPROTO_UDP && !bpf_skb_load_bytes(skb, at, tcp.port, sizeof(tcp.port))) {
		p->flow.udp = p->opening = true;
		p->payload = at + UDP_HEADER_SIZE;
	} else if (protocol == IPPROTO_TCP && !bpf_skb_load_bytes(skb, at, &tcp, sizeof(tcp))) {
		p->payload = at + (tcp.length >> 4) * 4;
		p->sequence = bpf_ntohl(tcp.sequence);
		p->flags = tcp.flags;
		p->opening = (tcp.flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
	} else {
		return false;
	}
	p->flow.local_port = tcp.port[!outgoing];
	p->flow.remote_port = tcp.port[outgoing];
	return true;
}

static __always_inline struct bpf_sock *socket_of(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	return sk ? bpf_sk_fullsock(sk) : NULL;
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
