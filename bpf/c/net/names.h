/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The name check. An address may serve many sites, so the first bytes that a connection sends must
 * name an allowed one. The segment that would complete any other name is dropped, with all that
 * follows it, and the daemon is asked to destroy the socket.
 */
#pragma once

#include "peer.h"
#include "stream_http.h"
#include "stream_literal.h"
#include "stream_tls.h"

/* Tries the name, then each of its suffixes from a dot, and last the empty one. */
static long try_suffix(__u32 i, struct cursor *c)
{
	struct stream *s = c->s;
	struct group *group;

	if (i && i < s->r.size && name_at(s, i) != '.')
		return 0;
	__builtin_memset(s->key.name, 0, sizeof(s->key.name));
	if (bpf_probe_read_kernel_str(s->key.name, sizeof(s->key.name),
				      &s->name[i & (NAME_SIZE - 1)]) <= 0)
		return 1;
	group = bpf_map_lookup_elem(&hosts, &s->key);
	s->ruling = ruling_on(s->key.rules, group, false, bpf_htons(s->r.port));
	return stop_if(group != NULL);
}

static __always_inline bool needs_name(const struct reading *r)
{
	return !r->by_address && (r->remote_port == 80 || r->remote_port == 443);
}

static __always_inline bool name_passes(struct stream *s)
{
	struct reading *r = &s->r;
	struct cursor c = { s };
	__u64 rules = s->key.rules;

	if (name_at(s, r->size - 1) == '.')
		r->size--;
	s->name[r->size & (NAME_SIZE - 1)] = 0;
	s->ruling = UNLISTED;
	if (!is_literal(s))
		bpf_loop(r->size + 1, try_suffix, &c, 0);
	else if (r->source != SOURCE_PROXY)
		return r->named || !needs_name(r); /* it names no site */
	else if (read_literal(s))
		s->ruling = ruling_on(rules, find_range(rules, LIST_ADDRESSES, &s->literal.address),
				      false, bpf_htons(r->port));
	r->named |= s->ruling == ALLOWED;
	/* An address rule opens every site at its address but those denied, and none beyond a proxy. */
	return s->ruling == ALLOWED ||
	       (s->ruling == UNLISTED && r->by_address && r->source != SOURCE_PROXY);
}

struct segment {
	struct __sk_buff *skb;
	struct stream *s;
	const struct socket_state *state;
};

static __noinline void report_name(const struct segment *seg, enum name_verdict verdict)
{
	const struct socket_state *state = seg->state;
	struct stream *s = seg->s;
	bool allowed = verdict == NAME_ALLOWED;
	struct event_buffer *d;
	__u64 size;

	if (allowed && !has_flag(state->sandbox, MEMBER_AUDIT_CONNECT))
		return;
	d = begin_event(EVENT_NAME, state->sandbox, caller(state));
	if (!d)
		return;
	d->event.address = s->r.remote;
	d->event.port = s->r.remote_port;
	d->event.allowed = allowed;
	d->event.detail = verdict << 24 | s->r.source << 16 | s->r.port;
	size = s->r.size & (NAME_SIZE - 1);
	if (!bpf_probe_read_kernel(data_of(d), size, s->name))
		d->size += size;
	append_cookie(d, bpf_get_socket_cookie(seg->skb));
	submit_event(d);
}

static __always_inline enum name_verdict verdict_on(struct stream *s, enum finding found)
{
	struct reading *r = &s->r;

	switch (found) {
	case FOUND_NAME:
		return name_passes(s) ? NAME_ALLOWED : NAME_REFUSED;
	case FOUND_END:
		return r->named || !needs_name(r) ? NAME_ALLOWED : NAME_MISSING;
	case FOUND_UNREADABLE: /* Other protocols pass by address. */
		return needs_name(r) || (r->recognised && !r->by_address) ? NAME_UNREADABLE :
									    NAME_ALLOWED;
	default:
		return NAME_BAD_TARGET;
	}
}

/* Acts on what a parser found, and tells whether that settles the stream. */
static __noinline bool act_on_finding(const struct segment *seg, enum finding found)
{
	struct stream *s = seg->s;
	bool was_named = s->r.named;
	enum name_verdict verdict;

	s->key.rules = rules_of(seg->state->sandbox);
	verdict = verdict_on(s, found);
	/*
	 * The daemon is told of the first name, or that none will come. A Host that follows a proxy's
	 * target is not the name of this connection.
	 */
	if (verdict != NAME_ALLOWED || (found == FOUND_NAME && !was_named)) {
		report_name(seg, verdict);
	} else if (!was_named && !s->r.repeated) {
		begin_name(s, SOURCE_NONE);
		report_name(seg, verdict);
	}
	if (verdict != NAME_ALLOWED)
		s->r.step = STEP_REFUSED;
	else if (found != FOUND_NAME || hello_ended(&s->r))
		s->r.step = STEP_PASSED;
	else
		return false;
	return true;
}

static __always_inline enum finding read_byte(struct stream *s, __u8 b)
{
	if (s->r.step == STEP_START && is_blank(b))
		return FOUND_NOTHING;
	if (s->r.step == STEP_START)
		s->r.step = b == TLS_HANDSHAKE ? TLS_TYPE : HTTP_METHOD;
	return s->r.step >= TLS_TYPE ? read_tls(s, b) : read_http(s, b);
}

static long read_next_byte(__u32 round, struct segment *seg)
{
	struct stream *s = seg->s;
	__u32 length = seg->skb->len;
	enum finding found;

	s->offset += skip_tls(&s->r, length - s->offset);
	if (s->offset >= length)
		return 1;
	if (s->offset >= s->chunk_end) {
		__u64 size = length - s->offset - 1;

		if (size >= CHUNK_SIZE)
			size = CHUNK_SIZE - 1;
		barrier_var(size); /* older verifiers cannot tell that a size is not 0 */
		if (bpf_skb_load_bytes(seg->skb, s->offset, s->chunk, size + 1))
			return 1;
		s->chunk_at = s->offset;
		s->chunk_end = s->offset + size + 1;
	}
	found = read_byte(s, s->chunk[(s->offset++ - s->chunk_at) & (CHUNK_SIZE - 1)]);
	return stop_if(found != FOUND_NOTHING && act_on_finding(seg, found));
}

/* Makes a socket's stream ready to be read. A socket can be connected more than once. */
static __always_inline bool begin_stream(struct bpf_sock *sk, const struct flow *f,
					 enum admission admitted)
{
	struct stream *s =
		bpf_sk_storage_get(&streams, sk, NULL, admitted ? BPF_SK_STORAGE_GET_F_CREATE : 0);

	if (!s)
		return !admitted;
	__builtin_memset(&s->r, 0, sizeof(s->r));
	/* What no rule admitted goes to the resolver, or to a server of the sandbox's own. */
	s->r.step = admitted ? STEP_START : STEP_PASSED;
	s->r.by_address = admitted == BY_ADDRESS;
	/* There, what cannot be read must not pass for another protocol. */
	s->r.recognised = admitted == TO_ONWARD_PORT;
	s->r.remote = f->remote;
	s->r.port = s->r.remote_port = bpf_ntohs(f->remote_port);
	return true;
}

/* Reads the part of a segment that is new. If it cannot be read now, TCP will send it again. */
static __always_inline bool read_segment(struct segment *seg, const struct packet *p)
{
	__u32 first = p->sequence + !!(p->flags & TCP_SYN), size = seg->skb->len - p->payload;
	struct stream *s = seg->s;
	__u32 seen;

	if (p->flags & TCP_SYN && !s->r.started) {
		s->r.started = true;
		s->r.next = first;
	}
	if (!size && !(p->flags & TCP_FIN))
		return true;
	seen = s->r.next - first;
	if (!s->r.started || (__s32)seen < 0)
		return false;
	/* The receiver would take an urgent byte out of the stream. */
	if (p->flags & TCP_URG)
		return act_on_finding(seg, FOUND_UNREADABLE);
	if (seen < size) {
		s->offset = s->chunk_end = p->payload + seen;
		bpf_loop(size - seen, read_next_byte, seg, 0);
		s->r.next = first + s->offset - p->payload;
		if (s->r.step == STEP_PASSED || s->r.step == STEP_REFUSED)
			return true;
		if (s->offset < seg->skb->len)
			return false;
	}
	/* Some servers take the end of the stream for the end of the request. */
	if (p->flags & TCP_FIN && s->r.step != STEP_START)
		act_on_finding(seg, FOUND_UNREADABLE);
	return true;
}

static __always_inline bool segment_passes(struct __sk_buff *skb, struct bpf_sock *sk,
					   const struct packet *p)
{
	struct segment seg = { skb, bpf_sk_storage_get(&streams, sk, NULL, 0) };

	if (!seg.s || seg.s->r.step == STEP_PASSED)
		return true;
	seg.state = bpf_sk_storage_get(&sockets, sk, NULL, 0);
	if (!seg.state || (seg.s->r.step != STEP_REFUSED && !read_segment(&seg, p)))
		return false;
	/* A reset must get through, and so may whatever else carries nothing. */
	if (seg.s->r.step != STEP_REFUSED || (skb->len == p->payload && !(p->flags & TCP_FIN)))
		return true;
	/* It asks again each time that TCP tries again, so a full buffer costs only time. */
	ask_to_destroy(skb, sk, seg.state->sandbox);
	return false;
}
