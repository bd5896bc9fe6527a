/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds the names in the head of an HTTP/1 request (RFC 9112): the Host, and the target that a
 * proxy is asked for. The request line is read as the most lenient server would read it. In the
 * fields, whatever two servers could read differently counts as unreadable.
 */
#pragma once

#include "stream.h"

#define WORD_CONNECT 0x636f6e6e656374
#define WORD_HTTP_URL 0x687474703a2f2f /* http:// */
#define WORD_HTTPS_URL 0x68747470733a2f2f /* https:// */
#define WORD_VERSION 0x687474702f /* http/ */
#define WORD_HOST 0x686f7374

static __always_inline bool is_word(const struct reading *r, __u64 word)
{
	return r->word == word && r->count <= sizeof(word);
}

static __always_inline bool is_blank(__u8 b)
{
	return b == ' ' || (b >= '\t' && b <= '\r');
}

static __always_inline bool is_visible(__u8 b)
{
	return b > ' ' && b < 0x7f;
}

/* Reads a byte of "name:port" or "[address]:port". */
static __always_inline bool add_to_authority(struct stream *s, __u8 b)
{
	struct reading *r = &s->r;

	if (r->part == PART_PORT) {
		r->written_port = r->written_port * 10 + b - '0';
		return is_digit(b) && r->written_port <= 0xffff;
	}
	if (r->part == PART_BRACKETED && b != ']')
		return is_visible(b) && append_to_name(s, b);
	if (r->part == PART_BRACKETED) {
		r->part = PART_CLOSED;
	} else if (b == ':') {
		r->part = PART_PORT;
	} else if (b == '[' && r->part == PART_NAME && !r->size) {
		r->part = PART_BRACKETED;
		r->bracketed = true;
	} else {
		return r->part == PART_NAME && add_to_name(s, b);
	}
	return true;
}

static __always_inline enum finding begin_target(struct stream *s, __u16 usual_port)
{
	begin_name(s, SOURCE_PROXY);
	s->r.port = usual_port;
	return go_to(&s->r, HTTP_AUTHORITY);
}

static __always_inline enum finding read_authority(struct stream *s, __u8 b)
{
	struct reading *r = &s->r;

	if (!is_blank(b) && (r->connect || (b != '/' && b != '?')))
		return add_to_authority(s, b) ? FOUND_NOTHING : FOUND_BAD_TARGET;
	if (!r->size || r->part == PART_BRACKETED || (r->part == PART_PORT && !r->written_port))
		return FOUND_BAD_TARGET;
	if (r->written_port)
		r->port = r->written_port;
	go_to(r, b == '\n' ? HTTP_FIELD : is_blank(b) ? HTTP_VERSION : HTTP_PATH);
	return FOUND_NAME;
}

static __always_inline enum finding read_request_line(struct stream *s, __u8 b)
{
	struct reading *r = &s->r;

	if (r->step == HTTP_TARGET && !is_blank(b)) {
		if (r->connect && b == '{') /* how a NATS client begins */
			return FOUND_UNREADABLE;
		if (r->connect)
			begin_target(s, 443);
		else
			go_to(r, b == '/' || b == '*' ? HTTP_PATH : HTTP_SCHEME);
	}
	if (r->step == HTTP_AUTHORITY)
		return read_authority(s, b);
	if (b == '\n')
		return FOUND_UNREADABLE;
	switch (r->step) {
	case HTTP_METHOD:
		r->connect = is_word(r, WORD_CONNECT);
		if (is_blank(b)) {
			/* To some servers "Connect" is another method, and its target names no site. */
			r->odd_target &= r->connect;
			return go_to(r, HTTP_TARGET);
		}
		r->odd_target |= b >= 'a';
		add_to_word(r, lower(b));
		return is_visible(b) ? FOUND_NOTHING : FOUND_UNREADABLE;
	case HTTP_SCHEME:
		add_to_word(r, lower(b));
		r->odd_target = !is_word(r, WORD_HTTP_URL) && !is_word(r, WORD_HTTPS_URL);
		if (!r->odd_target)
			return begin_target(s, is_word(r, WORD_HTTP_URL) ? 80 : 443);
		__attribute__((fallthrough));
	case HTTP_PATH:
		return is_blank(b) ? go_to(r, HTTP_VERSION) : FOUND_NOTHING;
	case HTTP_VERSION:
		if (is_word(r, WORD_VERSION)) {
			/* RTSP and SIP have such targets too, which is why this waited. */
			if (r->odd_target)
				return FOUND_BAD_TARGET;
			r->recognised = b == '1';
			return r->recognised ? go_to(r, HTTP_LINE) : FOUND_UNREADABLE;
		}
		if (r->count || !is_blank(b))
			add_to_word(r, lower(b));
		return r->count <= 5 ? FOUND_NOTHING : FOUND_UNREADABLE;
	default:
		return FOUND_NOTHING;
	}
}

static __always_inline enum finding read_fields(struct stream *s, __u8 b)
{
	struct reading *r = &s->r;

	if (r->after_cr && b != '\n')
		return FOUND_UNREADABLE;
	r->after_cr = b == '\r';
	switch (r->step) {
	case HTTP_FIELD:
		if (!r->count && (b == '\r' || b == '\n'))
			return b == '\n' ? FOUND_END : FOUND_NOTHING;
		/* This refuses a folded line, and a space before the colon. */
		if (!is_visible(b))
			return FOUND_UNREADABLE;
		if (b != ':') {
			add_to_word(r, lower(b));
			return FOUND_NOTHING;
		}
		if (!is_word(r, WORD_HOST))
			return go_to(r, HTTP_LINE);
		if (r->repeated)
			return FOUND_UNREADABLE;
		r->repeated = true;
		begin_name(s, SOURCE_HOST);
		return go_to(r, HTTP_HOST);
	case HTTP_HOST:
		if (!is_blank(b)) {
			r->count = 1;
			return add_to_authority(s, b) ? FOUND_NOTHING : FOUND_UNREADABLE;
		}
		if (!r->count && b != '\n')
			return FOUND_NOTHING;
		go_to(r, b == '\n' ? HTTP_FIELD : HTTP_HOST_END);
		return r->size ? FOUND_NAME : FOUND_NOTHING;
	case HTTP_HOST_END:
		if (!is_blank(b))
			return FOUND_UNREADABLE;
		__attribute__((fallthrough));
	default:
		return b == '\n' ? go_to(r, HTTP_FIELD) : FOUND_NOTHING;
	}
}

static __always_inline enum finding read_http(struct stream *s, __u8 b)
{
	return s->r.step < HTTP_LINE ? read_request_line(s, b) : read_fields(s, b);
}
