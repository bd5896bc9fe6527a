package broker

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/policy"
)

// bpf/c/device/device.c keeps a sandbox and its broker from the terminals of others. The broker asks it in advance,
// to report a refusal in the caller's name, and for the changes that open nothing.

const ptsMajor = 136

// isRefusedTerminal reports whether p is a pseudo-terminal for which the kernel refuses this mode of access(2).
// F_OK asks whether it is the sandbox's own, whatever the policy names.
func (p *place) isRefusedTerminal(mode uint32) bool {
	if !p.is(unix.S_IFCHR) || unix.Major(p.stat.Rdev) != ptsMajor {
		return false
	}
	return errors.Is(unix.Faccessat2(p.fd, "", mode, unix.AT_EMPTY_PATH|unix.AT_EACCESS), unix.EPERM)
}

// judgeTerminal returns d, which allows op on p, unless p is another's terminal.
func (c *call) judgeTerminal(op policy.Op, p *place, d policy.Decision) policy.Decision {
	if p.isRefusedTerminal(unix.F_OK) {
		return c.policy.Terminal(op, p.path)
	}
	return d
}

// checkTerminal records the refusal that the broker's own open of p would meet, or that --audit-only waives.
func (c *call) checkTerminal(op policy.Op, p *place, o opening) error {
	var mode uint32
	if o.reads() {
		mode |= unix.R_OK
	}
	if o.writes() {
		mode |= unix.W_OK
	}
	if p.isRefusedTerminal(mode) {
		c.record(verdict.File(op, p.path, "", policy.OthersTerminal))
		return unix.EPERM
	}
	if d := c.judgeTerminal(op, p, verdict.Held); d.Waived {
		c.record(verdict.File(op, p.path, "", d))
	}
	return nil
}
