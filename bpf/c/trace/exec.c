// SPDX-License-Identifier: MIT OR GPL-2.0-only

/*
 * The landlock engine's final check of an exec. The broker judges a name, and the kernel then looks
 * that name up again, so it may load another program. These programs judge the files that it did
 * load, and kill the process before its first instruction if the policy refuses one.
 */
#include "exec.h"
#include "signal.h"

#define EINVAL 22
#define AT_EXECFD 2
#define MAX_AUXV 32

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct mm_struct___exec {
	unsigned long saved_auxv[1];
};

struct task_struct___exec {
	int pid;
	__u64 self_exec_id;
};

struct vm_area_struct {
	struct file *vm_file;
};

struct backing_file {
	struct path user_path;
};

struct pt_regs___entry {
	unsigned long ip, pc;
};

#pragma clang attribute pop

#ifdef __TARGET_ARCH_x86
#define NEXT_INSTRUCTION(regs) BPF_CORE_READ((struct pt_regs___entry *)regs, ip)
#else
#define NEXT_INSTRUCTION(regs) BPF_CORE_READ((struct pt_regs___entry *)regs, pc)
#endif

/*
 * An exec table begins with the starts of its automata for paths and for commands. Its next word
 * is 1 if a file with no path may be executed.
 */
enum exec_layout {
	ANONYMOUS_WORD = 2
};

/* Why a process was killed, as an event's detail. */
enum kill_cause {
	KILL_REFUSED = 1,
	KILL_UNJUDGED
};

FOR_GO(enum, exec_layout);
FOR_GO(enum, kill_cause);

/* Like walk(), but a file with no path has rights only if the table says so. */
__noinline int walk_exec_table(struct cursor *c, __u32 automaton)
{
	struct walker w = { c };
	__u32 zero = 0;
	__u64 id;

	if (!c)
		return 0;
	c->phase = PHASE_START;
	id = c->table;
	w.table = bpf_map_lookup_elem(&tables, &id);
	if (!w.table)
		return 0;
	w.first = bpf_map_lookup_elem(w.table, &zero);
	if (!w.first)
		return 0;
	c->automaton = automaton;
	bpf_loop(MAX_STEPS, walk_step, &w, 0);
	if (c->phase != PHASE_DONE)
		return 0;
	if (c->label & IS_ANONYMOUS && !w.first->word[ANONYMOUS_WORD])
		return IS_ANONYMOUS;
	return c->label;
}

/*
 * overlayfs maps a file of one of its layers, through a mount that is in no namespace. From Linux
 * 6.7 that file has the layer's path, and keeps the one that it was opened by beside it.
 */
static __always_inline struct place place_of(struct file *file)
{
	const struct path *path = path_of(file);
	struct mount *mount = mount_of((__u64)BPF_CORE_READ(path, mnt));

	if (bpf_core_field_exists(struct backing_file, user_path) &&
	    (long)BPF_CORE_READ(mount, mnt_ns) == -EINVAL &&
	    !(BPF_CORE_READ(mount, mnt.mnt_flags) & MNT_INTERNAL))
		path = (void *)file + bpf_core_field_offset(struct backing_file, user_path);
	return (struct place){ (__u64)BPF_CORE_READ(path, mnt),
			       (__u64)BPF_CORE_READ(path, dentry) };
}

static __always_inline bool may_run(struct cursor *c, struct file *file)
{
	c->place = place_of(file);
	return walk_exec_table(c, AUTOMATON_PATHS) & MAY_READ &&
	       walk_exec_table(c, AUTOMATON_COMMANDS) & MAY_READ;
}

/* commands.allow need not list a program's loader, but commands.deny applies to it. */
static __always_inline bool may_load(struct cursor *c, struct file *file)
{
	c->place = place_of(file);
	if (!(walk_exec_table(c, AUTOMATON_PATHS) & (MAY_READ | IS_ANONYMOUS)))
		return false;
	return !(walk_exec_table(c, AUTOMATON_COMMANDS) & READ_RESTRICTED) &&
	       c->phase == PHASE_DONE;
}

struct entry_search {
	__u64 file;
	long error;
};

static long note_file(struct task_struct *task, struct vm_area_struct *area, struct entry_search *s)
{
	s->file = (__u64)BPF_CORE_READ(area, vm_file);
	return 0;
}

static long try_find_entry(__u32 try, struct entry_search *s)
{
	struct task_struct *task = bpf_get_current_task_btf();

	s->error = bpf_find_vma(task, NEXT_INSTRUCTION(bpf_task_pt_regs(task)), note_file, s, 0);
	return s->error != -EBUSY;
}

/*
 * Finds the file that holds the first instruction, which is the loader if the program names one.
 * It is 0 if there is none, and the process is about to crash. Returns false if it cannot tell.
 */
__noinline int find_entry(__u64 *file)
{
	struct entry_search s = { 0, -EBUSY };

	if (!file)
		return false;
	bpf_loop(MAX_TRIES, try_find_entry, &s, 0);
	*file = s.file;
	return s.error != -EBUSY;
}

/* Returns the descriptor of a program that binfmt_misc has opened for its interpreter to run, or -1. */
__noinline int binfmt_descriptor(void)
{
	void *mm = BPF_CORE_READ(current_task(), mm);
	struct {
		unsigned long type, value;
	} entry, *entries = mm + bpf_core_field_offset(struct mm_struct___exec, saved_auxv);

	for (int i = 0; i < MAX_AUXV; i++) {
		if (bpf_probe_read_kernel(&entry, sizeof(entry), entries + i) || !entry.type)
			break;
		if (entry.type == AT_EXECFD)
			return entry.value;
	}
	return -1;
}

static __always_inline struct file *binfmt_file(void)
{
	struct file **files = BPF_CORE_READ(current_task(), files, fdt, fd);
	struct file *file = NULL;
	int fd = binfmt_descriptor();

	if (fd >= 0)
		bpf_probe_read_kernel(&file, sizeof(file), files + fd);
	return file;
}

/* For a script, it is the interpreter. */
static __always_inline struct file *program_file(void)
{
	return BPF_CORE_READ(current_task(), mm, exe_file);
}

/* Returns why the process must die, or 0. The cursor is left at the file that is the cause. */
static __always_inline enum kill_cause find_kill_cause(struct cursor *c)
{
	struct file *file = program_file();
	struct file *foreign = binfmt_file();
	__u64 entry = 0;

	if (foreign && !may_run(c, foreign))
		return KILL_REFUSED;
	if (!may_run(c, file))
		return KILL_REFUSED;
	if (!find_entry(&entry))
		return KILL_UNJUDGED;
	if (entry && entry != (__u64)file && !may_load(c, (void *)entry))
		return KILL_REFUSED;
	return 0;
}

/* One exec of one process. */
struct execution {
	__u64 pid, start_time, count;
};

/* The recent execs that have had their verdict. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 14);
	__type(key, struct execution);
	__type(value, bool);
} judged_execs SEC(".maps");

static __always_inline struct execution this_execution(void)
{
	struct task_struct___exec *task = (void *)current_task();

	return (struct execution){ BPF_CORE_READ(task, pid),
				   BPF_CORE_READ(current_task(), start_time),
				   BPF_CORE_READ(task, self_exec_id) };
}

/* Returns the current process's sandbox, if this exec still needs a verdict. */
static __always_inline struct member *awaiting_verdict(void)
{
	struct member *m = current_member();
	struct execution execution;

	if (!m || !has_exec_table(m))
		return NULL;
	execution = this_execution();
	return bpf_map_lookup_elem(&judged_execs, &execution) ? NULL : m;
}

static __always_inline void mark_judged(void)
{
	struct execution execution = this_execution();
	bool yes = true;

	bpf_map_update_elem(&judged_execs, &execution, &yes, BPF_ANY);
}

static __always_inline void kill(struct member *m, enum kill_cause cause, struct place place,
				 enum guard guard)
{
	struct event_buffer *d;

	if (send_signal(SIGKILL))
		return; /* the next program tries again */
	mark_judged();
	d = begin_event(EVENT_FILE, m->sandbox, current_task());
	if (!d)
		return;
	d->event.op = FILE_EXEC;
	d->event.detail = cause;
	d->event.guard = guard;
	d->event.path_size = append_names(d, (void *)place.mnt, (void *)place.dentry);
	submit_event(d);
}

static __always_inline void judge(void)
{
	struct member *m = awaiting_verdict();
	enum kill_cause cause;

	if (!m)
		return;
	struct cursor c = { .table = exec_table_of(m->sandbox) };

	cause = find_kill_cause(&c);
	if (cause) {
		kill(m, cause, c.place, c.phase == PHASE_DONE ? GUARD_NONE : GUARD_UNREACHABLE);
		return;
	}
	mark_judged();
	report_start(m);
}

/*
 * The kernel may skip any one program on a tracepoint, so exec.go attaches those below in this order,
 * some of them several times. The first to give a verdict marks the exec as judged.
 *
 * This one cannot be preempted. It is skipped on a processor where root is in a call on a BPF map.
 */
SEC("tracepoint/sched/sched_process_exec")
int on_exec_first(void *ctx)
{
	judge();
	return 1; /* or perf's other users would miss the event */
}

/*
 * The rest are skipped on a processor where the same copy is running already. That happens from
 * Linux 7.0, where they can be preempted.
 */
SEC("raw_tp/sched_process_exec")
int on_exec_spare(void *ctx)
{
	judge();
	return 0;
}

/* A deep path makes the others slow, and so easy to preempt. This one looks at no path. */
SEC("raw_tp/sched_process_exec")
int on_exec_stop(void *ctx)
{
	if (awaiting_verdict())
		send_signal(SIGKILL);
	return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec_unjudged(void *ctx)
{
	struct member *m = awaiting_verdict();

	if (m)
		kill(m, KILL_UNJUDGED, place_of(program_file()), GUARD_NONE);
	return 0;
}
