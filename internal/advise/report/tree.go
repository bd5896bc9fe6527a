package report

import (
	"cmp"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// command is a program that a process has run. The root of a sandbox's tree stands for the sandbox, and has what
// is of no known process.
type command struct {
	parent   *command
	children []*command

	pid, ppid int
	at        time.Time
	program   string
	// line has its arguments. It is empty if the log does not hold its exec.
	line string
	// These are nil while they are empty.
	connected, refused, waived tally[use]
}

// use is one operation on one target.
type use struct {
	kind       audit.Kind
	op, target string
}

// tree works out which command started which. The log has no forks and no exits, so it goes by what each event says
// of its process: the pid, the parent's, and the program.
type tree struct {
	root command
	// running has the last command of each process. One that has only forked has its parent's.
	running map[int]*command
}

// maxLateExecs is how many execs of its process an event may lag behind. A connection's waits for the site's name.
const maxLateExecs = 8

// follow enters an event in its sandbox's tree.
func (r *Report) follow(t *tree, e *audit.Event) {
	connects := e.Kind == audit.Net || e.Kind == audit.Socket || e.Kind == audit.DNS
	switch {
	case e.Verdict == audit.Info, e.Quiet, e.Kind == audit.Limit:
	case e.Verdict == audit.Deny:
		r.countUse(&r.commandOf(t, e).refused, e)
	case e.Verdict == audit.WouldDeny:
		r.countUse(&r.commandOf(t, e).waived, e)
	case connects:
		r.countUse(&r.commandOf(t, e).connected, e)
	case e.Kind == audit.Exec:
		r.execute(t, e)
	default:
		r.commandOf(t, e) // a subshell may show itself only so
	}
}

func (r *Report) execute(t *tree, e *audit.Event) {
	c := t.own(e.Process)
	if c == nil || c.line != "" || c.program != e.Target { // else one of its events has overtaken this
		c = r.start(t, e, e.Target)
	}
	if c != &t.root {
		c.line = e.Detail
	}
}

// own returns the last command that a process has itself executed. A pid with another parent has been used again.
func (t *tree) own(p audit.Actor) *command {
	if c := t.running[p.PID]; c != nil && c.pid == p.PID && c.ppid == p.PPID {
		return c
	}
	return nil
}

// commandOf returns the command that an event is of.
func (r *Report) commandOf(t *tree, e *audit.Event) *command {
	p := e.Process
	if p.PID == 0 {
		return &t.root
	}
	// Its parent may have changed, so only the program is compared.
	c := t.running[p.PID]
	for range maxLateExecs {
		if c == nil || c.runs(p) {
			break
		}
		if c.pid != p.PID {
			c = nil
		} else {
			c = c.parent
		}
	}
	if c != nil && c.runs(p) {
		return c
	}
	if parent := t.running[p.PPID]; parent != nil && parent.runs(p) {
		r.place(t, p.PID, parent)
		return parent
	}
	return r.start(t, e, p.Exe)
}

// runs reports whether a process may be running this command.
func (c *command) runs(p audit.Actor) bool {
	return c.parent != nil && (p.Exe == c.program || p.Exe == "")
}

// start adds a command beneath what its process ran before, or else beneath its parent's.
func (r *Report) start(t *tree, e *audit.Event, program string) *command {
	if r.treeCommands >= maxKept {
		r.overflowed = true
		return &t.root
	}
	r.treeCommands++
	p := e.Process
	parent := cmp.Or(t.own(p), t.running[p.PPID], &t.root)
	c := &command{parent: parent, pid: p.PID, ppid: p.PPID, at: e.Time, program: program}
	parent.children = append(parent.children, c)
	r.place(t, p.PID, c)
	return c
}

func (r *Report) place(t *tree, pid int, c *command) {
	if t.running == nil {
		t.running = map[int]*command{}
	}
	if pid != 0 {
		keep(r, t.running, pid, c)
	}
}

func (r *Report) countUse(list *tally[use], e *audit.Event) {
	u := use{e.Kind, e.Op, e.Target}
	if _, known := (*list)[u]; !known {
		if r.treeUses >= maxKept {
			r.overflowed = true
			return
		}
		r.treeUses++
	}
	if *list == nil {
		*list = tally[use]{}
	}
	(*list)[u] += e.Count
}

// descendants lists all beneath a command, each before its own.
func (c *command) descendants() (all []*command) {
	var visit func(*command)
	visit = func(c *command) {
		for _, child := range c.children {
			all = append(all, child)
			visit(child)
		}
	}
	visit(c)
	return all
}

func (u use) String() string { return u.op + " " + u.target }
