// SPDX-License-Identifier: MIT OR GPL-2.0-only

/*
 * Keeps a sandbox from the terminals of others, under both engines. The kernel asks a cgroup's
 * device program once a name is resolved, so no open needs a trap, none can be raced, and the caller
 * makes its own, which may give it a controlling terminal.
 */
#include "../common/terminal.h"

#define DEVICE_CHAR 2
#define DEVICE_MKNOD (1 << 16)
#define USE_SHIFT 17 /* reading and writing follow mknod, in the order of terminal_use */

struct bpf_cgroup_dev_ctx {
	__u32 access_type, major, minor;
};

static __always_inline void report_terminal(struct member *m, __u32 number, __u32 uses,
					    bool allowed)
{
	struct event_buffer *d = begin_event(EVENT_TERMINAL, m->sandbox, current_task());

	if (!d)
		return;
	d->event.detail = number;
	d->event.op = uses & TERMINAL_WRITE ? FILE_WRITE : FILE_READ;
	d->event.allowed = allowed;
	submit_event(d);
}

static __always_inline bool may_use(struct bpf_cgroup_dev_ctx *ctx)
{
	__u32 access = ctx->access_type, number = ctx->minor, uses = access >> USE_SHIFT;
	struct member *m;
	__u64 cgroup;
	bool allowed;

	if (ctx->major != PTY_SLAVE_MAJOR || !(access & DEVICE_CHAR) || access & DEVICE_MKNOD)
		return true;
	cgroup = cgroup_of(current_task());
	m = bpf_map_lookup_elem(&members, &cgroup);
	if (!m || !(m->flags & MEMBER_OWN_TERMINALS))
		return true;
	/* With access(F_OK) a broker asks whether the terminal is its sandbox's to change. */
	if (!uses)
		return !(m->flags & MEMBER_BROKER) ||
		       owns_terminal(m->sandbox, number, TERMINAL_WRITE);
	if (owns_terminal(m->sandbox, number, uses))
		return true;
	allowed = names_terminal(m->sandbox, number, uses);
	/* A broker reports for itself, since it knows whom it acts for. */
	if (!(m->flags & MEMBER_BROKER) && (!allowed || m->flags & MEMBER_AUDIT_ONLY))
		report_terminal(m, number, uses, allowed);
	return allowed;
}

SEC("cgroup/dev")
int on_device(struct bpf_cgroup_dev_ctx *ctx)
{
	__u64 allowed = may_use(ctx);

	barrier_var(allowed); /* the verifier does not know what a global function returns */
	return allowed & 1;
}
