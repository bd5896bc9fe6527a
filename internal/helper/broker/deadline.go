package broker

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// lateness is how long a daemon has to take a grant back, so that one that runs is not overtaken.
const lateness = 500 * time.Millisecond

// deadline is when the first grant ends that the kernel holds. The kernel keeps no clock for those, and
// only a daemon can take them out.
type deadline struct {
	// At is zero if there is none.
	At time.Time
	// Sooner keeps the one in force, if that is earlier.
	Sooner bool
}

// Expect returns when the broker would freeze the sandbox after at, or sooner. It precedes each
// grant's way into the kernel.
func (c *Client) Expect(at time.Time) error {
	if at.IsZero() {
		return nil
	}
	return askWith(c, requestDeadline, deadline{At: at, Sooner: true})
}

// Settle says that the kernel holds no grant that ends before at, or none that ends if that is zero. The
// broker thaws the sandbox if it has frozen it.
func (c *Client) Settle(at time.Time) error { return askWith(c, requestDeadline, deadline{At: at}) }

// overseer keeps a sandbox frozen for as long as its deadline is past.
type overseer struct {
	mu    sync.Mutex
	at    time.Time
	timer *time.Timer
	froze bool // as opposed to a person, whose pause is not the broker's to end
}

func (b *broker) setDeadline(d deadline) error {
	o := &b.overseer
	o.mu.Lock()
	if !d.Sooner || o.at.IsZero() || d.At.Before(o.at) {
		o.at = d.At
	}
	o.mu.Unlock()
	return b.oversee()
}

func (b *broker) oversee() error {
	o := &b.overseer
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.timer != nil {
		o.timer.Stop()
	}
	left := time.Until(o.at.Add(lateness))
	overdue := !o.at.IsZero() && left <= 0
	if overdue {
		left = lateness // whoever paused it may resume it
	}
	if !o.at.IsZero() {
		// Timers stand still while the host sleeps, and the clock does not.
		o.timer = time.AfterFunc(min(left, lateness), func() {
			if b.oversee() != nil {
				_, _ = unix.Write(killFD, []byte("1")) // it fails only once the cgroup is gone
			}
		})
	}
	switch {
	case overdue && !frozen():
		o.froze = true
		return b.freeze("1", "pause", "The sandbox was paused from the end of a grant until agentd could take that back.")
	case !overdue && o.froze:
		o.froze = false
		return b.freeze("0", "resume", "The grant has been taken back.")
	}
	return nil
}

func frozen() bool {
	var state [1]byte
	_, err := unix.Pread(freezeFD, state[:], 0)
	return err == nil && state[0] == '1'
}

func (b *broker) freeze(state, op, reason string) error {
	if _, err := unix.Pwrite(freezeFD, []byte(state), 0); err != nil {
		return fmt.Errorf("%s the sandbox: %w", op, err)
	}
	b.events.Add(audit.Facts{Kind: audit.Lifecycle, Op: op, Verdict: audit.Info, Layer: "broker", Reason: reason})
	return nil
}
