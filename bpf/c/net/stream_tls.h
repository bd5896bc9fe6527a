/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds the server name in a ClientHello (RFC 8446, 4.1.2 and 5.1; RFC 6066, 3). */
#pragma once

#include "stream.h"

#define TLS_HANDSHAKE 22
#define TLS_CLIENT_HELLO 1
#define TLS_MAJOR 3
#define TLS_RANDOM_SIZE 32
#define TLS_SERVER_NAME 0

static __always_inline enum finding read_record_header(struct reading *r, __u8 b)
{
	switch (r->header_at++) {
	case 0:
		return b == TLS_HANDSHAKE ? FOUND_NOTHING : FOUND_UNREADABLE;
	case 1:
		return b == TLS_MAJOR ? FOUND_NOTHING : FOUND_UNREADABLE;
	case 2:
	case 3:
		r->record_size = b;
		return FOUND_NOTHING;
	}
	r->header_at = 0;
	r->record_left = r->record_size << 8 | b;
	return r->record_left ? FOUND_NOTHING : FOUND_UNREADABLE;
}

/* How many bytes are read at each step. Mostly they give the length of what is then passed over. */
static __always_inline __u32 field_size(enum step step)
{
	switch (step) {
	case TLS_TYPE:
	case TLS_SESSION:
	case TLS_COMPRESSION:
		return 1;
	case TLS_LENGTH:
	case TLS_NAME_LENGTH: /* after the name's type, which must be 0 */
		return 3;
	case TLS_EXTENSION: /* its type and length */
		return 4;
	default:
		return 2;
	}
}

static __always_inline enum finding skip_field(struct reading *r, __u32 size, enum step next)
{
	r->field_at = r->at + size;
	if (r->field_at < r->hello_end)
		return go_to(r, next);
	return r->field_at == r->hello_end && next >= TLS_EXTENSIONS ? FOUND_END : FOUND_UNREADABLE;
}

static __always_inline enum finding read_field(struct stream *s, __u32 value)
{
	struct reading *r = &s->r;

	switch (r->step) {
	case TLS_TYPE:
		return value == TLS_CLIENT_HELLO ? go_to(r, TLS_LENGTH) : FOUND_UNREADABLE;
	case TLS_LENGTH:
		r->hello_end = r->at + value;
		return skip_field(r, 0, TLS_VERSION);
	case TLS_VERSION:
		/* Binary protocols that begin with a length can resemble TLS this far. */
		if (value >> 8 != TLS_MAJOR)
			return FOUND_UNREADABLE;
		r->recognised = true;
		return skip_field(r, TLS_RANDOM_SIZE, TLS_SESSION);
	case TLS_SESSION:
	case TLS_CIPHERS:
	case TLS_COMPRESSION:
		return skip_field(r, value, r->step + 1);
	case TLS_EXTENSIONS:
		return r->at + value == r->hello_end ? skip_field(r, 0, TLS_EXTENSION) :
						       FOUND_UNREADABLE;
	case TLS_EXTENSION:
		if (value >> 16 != TLS_SERVER_NAME)
			return skip_field(r, value & 0xffff, TLS_EXTENSION);
		r->name_end = r->at + value;
		if (r->repeated || r->name_end > r->hello_end)
			return FOUND_UNREADABLE;
		r->repeated = true;
		return go_to(r, TLS_NAMES);
	case TLS_NAMES: /* The list must hold one name, or a server might choose another. */
	case TLS_NAME_LENGTH:
		begin_name(s, SOURCE_TLS);
		return value && r->at + value == r->name_end ? go_to(r, r->step + 1) :
							       FOUND_UNREADABLE;
	default:
		return FOUND_UNREADABLE;
	}
}

static __always_inline enum finding read_tls(struct stream *s, __u8 b)
{
	struct reading *r = &s->r;

	if (!r->record_left)
		return read_record_header(r, b);
	r->record_left--;
	r->at++;
	if (r->step != TLS_NAME) {
		add_to_word(r, b);
		return r->count < field_size(r->step) ? FOUND_NOTHING : read_field(s, r->word);
	}
	if (!add_to_name(s, b))
		return FOUND_UNREADABLE;
	if (r->at < r->name_end)
		return FOUND_NOTHING;
	go_to(r, TLS_EXTENSION);
	return FOUND_NAME;
}

/* Passes over bytes that need no reading, such as a key share, and returns how many. */
static __always_inline __u32 skip_tls(struct reading *r, __u32 available)
{
	__u32 size = r->field_at > r->at ? r->field_at - r->at : 0;

	if (size > r->record_left)
		size = r->record_left;
	if (size > available)
		size = available;
	r->at += size;
	r->record_left -= size;
	return size;
}

/* Tells whether the name was the last thing in the hello. */
static __always_inline bool hello_ended(const struct reading *r)
{
	return r->source == SOURCE_TLS && r->at == r->hello_end;
}
