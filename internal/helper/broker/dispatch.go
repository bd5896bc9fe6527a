package broker

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/helper/restart"
	"github.com/agentd/agentd/internal/linux/sysnames"
)

// errContinue is the answer that leaves a call to the kernel, and so to Landlock's verdict.
var errContinue = errors.New("let the kernel make the call")

// judge returns what the trap is to be answered with.
func (c *call) judge() (int, error) {
	c.staged.awaitClosed()
	c.inForce = c.rules.Load()
	c.traced = c.tracer.Received(int(c.Thread))
	value, err := c.dispatch()
	if outsider, ok := errors.AsType[outsiderError](err); ok {
		err = c.refuseOutsider(outsider)
	}
	if stray, ok := errors.AsType[strayError](err); ok {
		err = c.refuseStray(stray)
	}
	if err == nil && len(c.changes) > 0 {
		c.awaitMirrors()
	}
	return value, err
}

var otherABI = syscallGuard("other ABIs",
	"The rules know this architecture's own system calls only, so 32-bit programs cannot run.")

// dispatch refuses a call that is denied outright, or else runs its handler.
func (c *call) dispatch() (int, error) {
	if !c.Native() {
		c.record(audit.Decided(audit.Syscall, "call", fmt.Sprintf("32-bit call %d", c.Number&0xffff), otherABI))
		return 0, unix.EPERM
	}
	e := c.table[c.Number]
	waived := false
	for _, r := range e.refusals {
		if !r.Holds(&c.Args) {
			continue
		}
		facts := audit.Decided(audit.Syscall, "call", sysnames.Name(int(c.Number)), r.Decision)
		facts.Detail = r.detail
		c.record(facts)
		if !r.Waived {
			return 0, unix.EPERM
		}
		waived = true
	}
	for _, t := range e.traps {
		if t.Holds(&c.Args) {
			return t.handle(c)
		}
	}
	if waived {
		c.markWaited() // it can be any call, and so may wait
		return 0, errContinue
	}
	return 0, unix.ENOSYS // a filter inside the sandbox asked for a listener that it cannot have
}

// afterInterruption leaves it to the caller's signal handler whether a call that the watchdog has cut
// short is restarted.
func (c *call) afterInterruption(err error, interrupted bool) error {
	if !interrupted || !errors.Is(err, unix.EINTR) {
		return err
	}
	c.markWaited()
	return restart.IfHandlerAllows
}

func (c *call) markWaited() {
	c.tracer.Waited(int(c.Thread), restart.Call{Number: c.Number, Args: c.Args})
}

// answer lets the caller go on. That fails only if it has been killed.
func (c *call) answer(value int, err error) {
	switch errno, isErrno := errors.AsType[unix.Errno](err); {
	case err == nil:
		_ = c.listener.Return(&c.Trap, value, 0)
	case errors.Is(err, errContinue):
		_ = c.listener.Continue(&c.Trap)
	case isErrno:
		_ = c.listener.Return(&c.Trap, 0, errno)
	default:
		_ = c.listener.Return(&c.Trap, 0, unix.EACCES)
	}
}
