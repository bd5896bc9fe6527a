/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The network policy's tables, and the verdicts that they give. */
#pragma once

#include "../common/event.h"

#define REFUSE 0
#define ALLOW 1

enum __attribute__((packed)) list {
	LIST_ADDRESSES, /* network.allow and network.deny by address */
	LIST_PEERS, /* network.listen */
};

/* What shares its ports: an address rule's range, one address of a resolved name, or some names. */
struct group {
	struct address address;
	__u8 bits;
} __attribute__((packed));
#define RESOLVED 255
#define NAMED 254 /* the address is only a number */

struct range_key {
	__u32 prefix_bits;
	__u64 rules;
	enum list list;
	__u8 ipv4; /* keeps ::/0 from covering the mapped addresses */
	struct address address;
} __attribute__((packed));

struct port_key {
	__u32 prefix_bits;
	__u64 rules;
	struct group group;
	__u8 udp;
	__be16 port;
} __attribute__((packed));

#define KEY_BITS(key) (8 * (sizeof(key) - sizeof(__u32)))

PINNED_MAP(ranges, LPM_TRIE, BPF_F_NO_PREALLOC, 1 << 22, struct range_key, struct group);

/* The value is ALLOW or REFUSE. */
PINNED_MAP(ports, LPM_TRIE, BPF_F_NO_PREALLOC, 1 << 24, struct port_key, __u8);

/* A name in lower case and padded with NULs. ".example.com" stands for its subdomains, "" for all. */
struct host_key {
	__u64 rules;
	__u8 name[NAME_SIZE];
};

PINNED_MAP(hosts, HASH, BPF_F_NO_PREALLOC, 1 << 18, struct host_key, struct group);

/*
 * A sandbox has room for two sets of entries, so that one can be filled while the other is in
 * force. This holds the sandboxes whose second set is.
 */
PINNED_MAP(flipped, HASH, BPF_F_NO_PREALLOC, 1 << 14, __u64, bool);

static __always_inline __u64 rules_of(__u64 sandbox)
{
	return bpf_map_lookup_elem(&flipped, &sandbox) ? sandbox | 1ULL << 63 : sandbox;
}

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

/*
 * Tells whether this is where programs look for their own host: localhost, or Debian's address for
 * the host's name. The rest of 127/8 is handed out, by tunnels and the like, to stand for others.
 */
static __always_inline bool is_localhost(const struct address *a)
{
	if (is_ipv4(a))
		return a->word[3] == bpf_htonl(0x7f000001) || a->word[3] == bpf_htonl(0x7f000101);
	return is_loopback(a);
}

static __always_inline struct address loopback_like(const struct address *a)
{
	if (is_ipv4(a))
		return mapped(bpf_htonl(0x7f000001));
	return (struct address){ .word = { 0, 0, 0, bpf_htonl(1) } };
}

static __always_inline struct group *find_range(__u64 rules, enum list list,
						const struct address *a)
{
	struct range_key key = { KEY_BITS(key), rules, list, is_ipv4(a), *a };

	return bpf_map_lookup_elem(&ranges, &key);
}

enum ruling {
	UNLISTED,
	DENIED,
	ALLOWED
};

static __noinline enum ruling ruling_on(__u64 rules, const struct group *group, bool udp,
					__be16 port)
{
	struct port_key key = { KEY_BITS(key), rules, .udp = udp, .port = port };
	__u8 *verdict;

	if (!group)
		return UNLISTED;
	key.group = *group;
	verdict = bpf_map_lookup_elem(&ports, &key);
	if (!verdict)
		return UNLISTED;
	return *verdict == ALLOW ? ALLOWED : DENIED;
}
