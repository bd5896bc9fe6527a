// Package events is the way from a decision to the audit log. The broker, the proxy and the resolver hand a sandbox's
// [Recorder] finished events. The kernel reports bare facts, to which a [Translator] adds the rule and the reason.
package events

import (
	"os"
	"sync"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/linux/proc"
)

// Log is the audit log, with an account of the lost events that belong to no sandbox.
type Log struct {
	*store.Log

	mu sync.Mutex
	// strays came after their sandbox had gone. The log has them as nobody's, but they are no live sandbox's.
	strays uint64
}

// Note records something about the daemon itself.
func (l *Log) Note(op, reason string) {
	l.Add(audit.Event{Facts: audit.Facts{Kind: audit.Daemon, Op: op, Verdict: audit.Info, Reason: reason}})
}

// LoseStrays records the loss of events whose sandbox has gone.
func (l *Log) LoseStrays(count uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.strays += count
	l.Add(audit.Lost(count, "Their sandbox's record was gone."))
}

// unownedLoss returns how many events were lost that could have been any live sandbox's.
func (l *Log) unownedLoss() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.LostOf("") - l.strays
}

// Lifecycle returns an event about a sandbox as a whole.
func Lifecycle(op, target, reason string) audit.Event {
	facts := audit.Facts{Kind: audit.Lifecycle, Op: op, Verdict: audit.Info, Target: target, Reason: reason}
	return audit.Event{Facts: facts}
}

// FromKernel returns the event for what the kernel has reported, and layer has decided.
func FromKernel(e bpf.Event, facts audit.Facts, layer string) audit.Event {
	facts.Layer = layer
	if e.PID != 0 {
		facts.Process = audit.Actor{PID: int(e.PID), PPID: int(e.PPID), UID: e.UID, Exe: e.Exe}
	}
	return audit.Event{Time: e.Time, Facts: facts}
}

// Actor describes the process that has called the API.
func Actor(c api.Caller) audit.Actor {
	exe, _ := os.Readlink(proc.Path(c.PID(), "exe")) // the ids are what counts
	status, _ := proc.ReadStatus(c.PID())
	return audit.Actor{PID: c.PID(), PPID: status.Int("PPid"), UID: c.UID(), Exe: exe}
}
