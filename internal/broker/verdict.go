package broker

import (
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/verdict"
	"github.com/agentd/agentd/policy"
)

// refuse records that an operation on a file is denied, and returns the error for the caller.
func (c *call) refuse(op policy.Op, path, detail string, d policy.Decision) error {
	c.record(verdict.File(op, path, detail, d))
	return unix.EACCES
}

// done records an allowed operation on a file, if it succeeded and the policy asks for that, and
// returns err.
func (c *call) done(err error, op policy.Op, path, detail string, d policy.Decision) error {
	audited := policy.Write
	if op == policy.Read {
		audited = policy.Read
	}
	if err == nil && path != "" && (d.Waived || c.policy.Audits(audited)) {
		c.record(verdict.File(op, path, detail, d))
	}
	return err
}

// checkMode refuses a mode that a file of a root agent must not have.
func (c *call) checkMode(path string, mode uint32) error {
	if c.uid == 0 && mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return c.refuse(policy.Write, path, "mode", verdict.SetuidRoot)
	}
	return nil
}

var grantedRoot = verdict.Guard("files", "This is the top of an allowed folder. The kernel's grant goes with it, so it stays; what is in it may go.")

// checkGrant keeps in place what Landlock's rules are attached to, as a mount point is kept. A
// successor of the same name could not be read.
func (c *call) checkGrant(p *place) error {
	if c.readable[p.path] && (p.is(unix.S_IFDIR) || c.writable[p.path]) {
		_ = c.refuse(policy.Delete, p.path, "", grantedRoot)
		return unix.EBUSY
	}
	return nil
}
