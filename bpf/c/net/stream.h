/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What is known of the start of a TCP stream. The parsers take one byte at a time and keep all of
 * their state here, so it makes no difference where segments or records end. The socket's lock
 * keeps two segments from being read at once.
 */
#pragma once

#include "rules.h"

/* What a parser makes of a byte. */
enum finding {
	FOUND_NOTHING,
	FOUND_NAME, /* the name is complete */
	FOUND_END, /* no name can follow */
	FOUND_UNREADABLE, /* this is not TLS or HTTP, or not well formed */
	FOUND_BAD_TARGET, /* it asks a proxy for something that cannot be judged */
};

enum __attribute__((packed)) step {
	STEP_START,
	STEP_PASSED,
	STEP_REFUSED,

	HTTP_METHOD,
	HTTP_TARGET,
	HTTP_SCHEME,
	HTTP_AUTHORITY,
	HTTP_PATH,
	HTTP_VERSION,
	HTTP_LINE,
	HTTP_FIELD,
	HTTP_HOST,
	HTTP_HOST_END,

	TLS_TYPE,
	TLS_LENGTH,
	TLS_VERSION,
	TLS_SESSION,
	TLS_CIPHERS,
	TLS_COMPRESSION,
	TLS_EXTENSIONS,
	TLS_EXTENSION,
	TLS_NAMES,
	TLS_NAME_LENGTH,
	TLS_NAME,
};

/* Where a name stood. */
enum __attribute__((packed)) source {
	SOURCE_NONE,
	SOURCE_TLS,
	SOURCE_HOST,
	SOURCE_PROXY
};

enum __attribute__((packed)) part {
	PART_NAME,
	PART_BRACKETED,
	PART_CLOSED,
	PART_PORT
};

#define CHUNK_SIZE 128

struct reading {
	__u32 next; /* the sequence number of the first unread byte */
	bool started;
	enum step step;
	bool by_address; /* an address rule allows the connection, so it needs no name */
	bool recognised; /* it is TLS or HTTP beyond doubt */
	bool named; /* an allowed name has been seen */
	bool repeated; /* another Host or server name would be the second */
	struct address remote; /* as connect() saw it */
	__u16 remote_port;
	__u16 port; /* that names are judged on: the remote one, or that which a proxy is asked for */

	/* The last bytes of the word or number that is being read, and how many there have been. */
	__u64 word;
	__u32 count;

	enum source source;
	enum part part;
	bool bracketed;
	__u32 size; /* of the name */
	__u32 written_port;

	bool after_cr, connect, odd_target;

	__u8 header_at;
	__u16 record_size, record_left;
	/* Offsets in the hello: the next byte's, the next field's, and where the hello and the name end. */
	__u32 at, field_at, hello_end, name_end;
};

/* The verifier does not track what lies in a map, which keeps loops over it cheap to verify. */
struct stream {
	struct reading r;
	__u32 offset, chunk_at, chunk_end; /* in the segment */
	struct literal {
		struct address address;
		__u32 number, digits, parts, colons;
		bool gap, bad;
	} literal;
	enum ruling ruling;
	struct host_key key;
	__u8 name[NAME_SIZE];
	__u8 chunk[CHUNK_SIZE];
};

/* connect() gives one to each socket that the policy let through, or else fails. */
PINNED_MAP(streams, SK_STORAGE, BPF_F_NO_PREALLOC, 0, int, struct stream);

#define MAX_NAME 253

static __always_inline bool is_digit(__u8 b)
{
	return b >= '0' && b <= '9';
}

static __always_inline __u8 lower(__u8 b)
{
	return b >= 'A' && b <= 'Z' ? b | 0x20 : b;
}

static __always_inline __u8 name_at(const struct stream *s, __u32 i)
{
	return s->name[i & (NAME_SIZE - 1)];
}

static __always_inline void begin_name(struct stream *s, enum source source)
{
	s->r.source = source;
	s->r.part = PART_NAME;
	s->r.bracketed = false;
	s->r.size = s->r.written_port = 0;
}

static __always_inline bool append_to_name(struct stream *s, __u8 b)
{
	__u32 size = s->r.size;

	if (size > MAX_NAME) /* there is room for a final dot */
		return false;
	s->name[size & (NAME_SIZE - 1)] = lower(b);
	s->r.size = size + 1;
	return true;
}

/* Takes only what a rule could spell: no empty label, and no byte that servers read differently. */
static __always_inline bool add_to_name(struct stream *s, __u8 b)
{
	if (b == '.')
		return s->r.size && name_at(s, s->r.size - 1) != '.' && append_to_name(s, b);
	return (is_digit(b) || (lower(b) >= 'a' && lower(b) <= 'z') || b == '-' || b == '_') &&
	       append_to_name(s, b);
}

static __always_inline enum finding go_to(struct reading *r, enum step step)
{
	r->step = step;
	r->word = r->count = 0;
	return FOUND_NOTHING;
}

static __always_inline void add_to_word(struct reading *r, __u8 b)
{
	r->word = r->word << 8 | b;
	r->count++;
}
