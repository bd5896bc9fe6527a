/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reads an address where a stream has one in place of a name. Only the plain spellings count: a
 * proxy may take 0177.1 or 0x7f000001 for an address too, but no rule can allow those.
 */
#pragma once

#include "stream.h"

/* bpf_loop() wants its argument on the stack. */
struct cursor {
	struct stream *s;
};

/* A callback must return 0 or 1, and the verifier does not know that a bool in a map is either. */
static __always_inline long stop_if(long done)
{
	barrier_var(done);
	return done & 1;
}

static long read_label_backwards(__u32 back, struct cursor *c)
{
	struct stream *s = c->s;
	__u32 i = s->r.size - 1 - back;
	__u8 b = name_at(s, i);

	if (b == '.')
		return 1;
	s->literal.bad |= !is_digit(b);
	s->literal.number = b << 8 | name_at(s, i + 1);
	return 0;
}

/* As in URLs, a name whose last label is a number is meant as an address. */
static __always_inline bool is_literal(struct stream *s)
{
	struct cursor c = { s };

	s->literal.bad = false;
	bpf_loop(s->r.size, read_label_backwards, &c, 0);
	return s->r.bracketed || !s->literal.bad || s->literal.number == ('0' << 8 | 'x');
}

static long read_ipv4(__u32 i, struct cursor *c)
{
	struct literal *l = &c->s->literal;
	__u8 b = name_at(c->s, i);

	if (b == '.' || !b) {
		l->address.byte[12 + (l->parts++ & 3)] = l->number;
		l->number = l->digits = 0;
		return 0;
	}
	l->bad = !is_digit(b) || (l->digits++ && !l->number);
	l->number = l->number * 10 + b - '0';
	l->bad |= l->number > 255;
	return stop_if(l->bad);
}

static long count_colon(__u32 i, struct cursor *c)
{
	c->s->literal.colons += name_at(c->s, i) == ':';
	return 0;
}

/* Each colon ends a group, which may be empty; "::" also passes over the groups that are left out. */
static long read_ipv6(__u32 i, struct cursor *c)
{
	struct literal *l = &c->s->literal;
	__u8 b = name_at(c->s, i);

	if (b && b != ':') {
		l->number = l->number << 4 | (is_digit(b) ? b - '0' : b - 'a' + 10);
		l->bad = ++l->digits > 4 || !(is_digit(b) || (b >= 'a' && b <= 'f'));
		return stop_if(l->bad);
	}
	if (b && i && !l->digits) {
		l->bad = l->gap;
		l->gap = true;
		l->parts += 7 - l->colons;
	} else if (!l->digits) { /* only "::" may begin or end it */
		l->bad = name_at(c->s, b ? 1 : i - 2) != ':';
	}
	l->address.byte[l->parts * 2 & 15] = l->number >> 8;
	l->address.byte[(l->parts * 2 + 1) & 15] = l->number;
	l->parts++;
	l->number = l->digits = 0;
	return stop_if(l->bad);
}

static __always_inline bool read_literal(struct stream *s)
{
	struct literal *l = &s->literal;
	struct cursor c = { s };

	*l = (struct literal){};
	if (!s->r.bracketed) {
		l->address = mapped(0);
		bpf_loop(s->r.size + 1, read_ipv4, &c, 0);
		return !l->bad && l->parts == 4;
	}
	bpf_loop(s->r.size, count_colon, &c, 0);
	bpf_loop(s->r.size + 1, read_ipv6, &c, 0);
	return !l->bad && l->colons <= 7 && l->parts == 8;
}
