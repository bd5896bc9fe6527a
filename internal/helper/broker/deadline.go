package broker

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// Only a daemon can take a timed grant back: neither the kernel nor the broker's rules keep a clock. So the daemon
// tells the broker when the first one ends, and past that deadline the broker keeps the sandbox frozen.

// grace is how long a connected daemon has to take a grant back before the broker steps in.
const grace = 500 * time.Millisecond

// deadline is when the first timed grant ends.
type deadline struct {
	// At is zero if there is none.
	At time.Time
	// Sooner keeps the deadline in force, if that is earlier.
	Sooner bool
}

// freezer keeps a sandbox frozen for as long as its deadline is past.
type freezer struct {
	file      int // the sandbox's cgroup.freeze
	announce  func(op, reason string)
	connected atomic.Bool // to a daemon

	mu    sync.Mutex
	at    time.Time
	timer *time.Timer
	froze bool // as opposed to a person, whose pause is not the broker's to end
}

func (f *freezer) setDeadline(d deadline) error {
	f.mu.Lock()
	if !d.Sooner || f.at.IsZero() || d.At.Before(f.at) {
		f.at = d.At
	}
	f.mu.Unlock()
	return f.check()
}

// check freezes or thaws the sandbox as the deadline requires, and is called again for as long as there is one.
func (f *freezer) check() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil {
		f.timer.Stop()
	}
	left := time.Until(f.at)
	past := !f.at.IsZero() && left <= 0
	if past && f.connected.Load() {
		left += grace
	}
	overdue := past && left <= 0
	if overdue {
		left = grace // a person may resume the sandbox, which must then be frozen again
	}
	if !f.at.IsZero() {
		// No timer is long, since timers stand still while the host sleeps, and the clock does not.
		f.timer = time.AfterFunc(min(left, grace), f.checkOrKill)
	}
	switch {
	case overdue && !f.frozen():
		f.froze = true
		return f.write("1", audit.OpPause,
			"The sandbox was paused from the end of a grant until agentd could take that back.")
	case !past && f.froze:
		f.froze = false
		return f.write("0", audit.OpResume, "The grant has been taken back.")
	}
	return nil
}

func (f *freezer) checkOrKill() {
	if f.check() != nil {
		killSandbox()
	}
}

func (f *freezer) frozen() bool {
	var state [1]byte
	_, err := unix.Pread(f.file, state[:], 0)
	return err == nil && state[0] == '1'
}

func (f *freezer) write(state, op, reason string) error {
	if _, err := unix.Pwrite(f.file, []byte(state), 0); err != nil {
		return fmt.Errorf("%s the sandbox: %w", op, err)
	}
	f.announce(op, reason)
	return nil
}
