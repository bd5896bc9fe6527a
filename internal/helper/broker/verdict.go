package broker

import (
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/policy"
)

// refuse records that an operation on a file is denied, and returns the error for the caller.
func (c *call) refuse(op policy.Op, path string, action audit.Action, d policy.Decision) error {
	c.record(verdict.File(op, path, action, d))
	return unix.EACCES
}

// report records an allowed operation on a file, if it succeeded and the policy asks for that. It returns err.
func (c *call) report(err error, op policy.Op, path string, action audit.Action, d policy.Decision) error {
	if err == nil && c.audits(op, path, d) {
		c.record(verdict.File(op, path, action, d))
	}
	return err
}

// audits reports whether an allowed operation is recorded. None is on a file without a path.
func (c *call) audits(op policy.Op, path string, d policy.Decision) bool {
	if op != policy.Read {
		op = policy.Write
	}
	return path != "" && (d.Waived || c.policy.Audits(op))
}

// checkMode refuses a mode that a file of a root agent must not have.
func (c *call) checkMode(path string, mode uint32) error {
	if c.uid == 0 && mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return c.refuse(policy.Write, path, audit.Mode, verdict.SetuidRoot)
	}
	return nil
}

var allowedRoot = policy.Guard("files",
	"This is the top of an allowed folder. The kernel's grant goes with it, so it stays; what is in it may go.")

// checkAllowedRoot keeps in place what Landlock's rules are attached to, as a mount point is kept. A new file of
// the same name could not be read.
func (c *call) checkAllowedRoot(p *place) error {
	if c.readable[p.path] && (p.is(unix.S_IFDIR) || c.writable[p.path]) {
		_ = c.refuse(policy.Delete, p.path, "", allowedRoot)
		return unix.EBUSY
	}
	return nil
}

// record queues an event about the caller.
func (c *call) record(facts audit.Facts) {
	facts.Layer = role
	if facts.Kind == audit.Syscall {
		facts.Layer = "seccomp"
	}
	facts.Process = c.actor()
	c.denied = c.denied || facts.Verdict == audit.Deny
	c.events.Add(facts)
}

func (c *call) actor() audit.Actor {
	if c.onBehalfOf != nil {
		return *c.onBehalfOf
	}
	if t, err := c.identify(); err == nil {
		return audit.Actor{PID: t.pid, PPID: t.ppid, UID: c.uid, Exe: t.exe}
	}
	return audit.Actor{PID: int(c.Thread), UID: c.uid}
}
