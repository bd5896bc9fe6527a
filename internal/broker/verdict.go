package broker

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// refuse records that an operation on a file is denied, and returns the error for the caller.
func (c *call) refuse(op policy.Op, path, detail string, d policy.Decision) error {
	facts := audit.Decided(audit.File, string(op), path, d)
	facts.Detail = detail
	// Python tries to cache every module that it finds stale, and does without.
	facts.Quiet = facts.Quiet || d.Unlisted() && op != policy.Read && strings.Contains(path, "/__pycache__")
	c.record(facts)
	return unix.EACCES
}

// done records an allowed operation on a file, if it succeeded and the policy asks for that, and
// returns err.
func (c *call) done(err error, op policy.Op, path, detail string, d policy.Decision) error {
	audited := policy.Write
	if op == policy.Read {
		audited = policy.Read
	}
	if err == nil && path != "" && c.policy.Audits(audited) {
		facts := audit.Decided(audit.File, string(op), path, d)
		facts.Detail = detail
		c.record(facts)
	}
	return err
}

var setuidRoot = guardRule("files", "A set-user-ID or set-group-ID program of root's would give its rights to whoever runs it outside.")

// checkMode refuses a mode that a file of a root agent must not have.
func (c *call) checkMode(path string, mode uint32) error {
	if c.uid == 0 && mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return c.refuse(policy.Write, path, "mode", setuidRoot)
	}
	return nil
}

var grantedRoot = guardRule("files", "This is the top of an allowed folder. The kernel's grant goes with it, so it stays; what is in it may go.")

// checkGrant keeps in place what Landlock's rules are attached to, as a mount point is kept. A
// successor of the same name could not be read.
func (c *call) checkGrant(p *place) error {
	if c.readable[p.path] && (p.is(unix.S_IFDIR) || c.writable[p.path]) {
		_ = c.refuse(policy.Delete, p.path, "", grantedRoot)
		return unix.EBUSY
	}
	return nil
}
