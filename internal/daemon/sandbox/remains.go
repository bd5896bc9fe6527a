package sandbox

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/linux/cgroup"
)

// remnant is what is left of a sandbox that cannot be adopted.
type remnant struct {
	id string
	// record is empty if it could not be read.
	record record
	cause  error
	// killed says that it still had processes.
	killed bool

	// These come from the log. owner has no id if nothing shows that the sandbox ever started.
	owner audit.Sandbox
	ended bool
	tally tally
}

// recall notes an event that an earlier daemon recorded.
func (r *remnant) recall(e *audit.Event) {
	r.owner = e.Sandbox
	r.ended = r.ended || e.Kind == audit.Lifecycle && e.Op == "end"
	r.tally.count(e)
}

// kill comes before all that takes time, since the remnant's rules may no longer hold.
func (r *remnant) kill(tree cgroup.Tree) {
	work := tree.Sandbox(r.id).Child(workGroup)
	r.killed = work.Populated()
	_ = work.StartKill() // discard does it again, and reports a failure
}

// discard removes remnants, and says why. The events come first: once a record is erased, no later daemon
// would know that they are due.
func (m *Manager) discard(remnants []*remnant) {
	if len(remnants) == 0 {
		return
	}
	for _, r := range remnants {
		m.report(r)
	}
	m.Log.Flush()
	// Other sandboxes' lookups wait for the start, and a process on a hung mount may never exit.
	const eraseTime = 2 * time.Second
	togetherWithin(eraseTime, remnants, func(r *remnant) {
		if err := m.state.erase(m.tree, r.id, r.record.Limiters); err != nil {
			slog.Error("cannot remove the remains of a sandbox", "sandbox", r.id, "error", err)
		}
	})
}

func (m *Manager) report(r *remnant) {
	if r.record.Rules == nil { // no record says where its events start, or whose they are
		err := m.Log.Read(context.Background(), store.Position{}, audit.Filter{Sandbox: r.id},
			func(e *audit.Event, _ []byte) error {
				if e.Sandbox.ID == r.id {
					r.recall(e)
				}
				return nil
			}, nil)
		if err != nil {
			slog.Error("cannot find a sandbox in the log", "sandbox", r.id, "error", err)
		}
	} else if r.owner.ID == "" {
		r.owner = audit.Sandbox{ID: r.id, Name: r.record.Name, UID: r.record.User.UID}
	}

	reason := "The sandbox's processes had gone when agentd started, as after a reboot."
	if r.killed {
		reason = fmt.Sprintf("The sandbox was ended because agentd could not take it over: %v.", r.cause)
		slog.Error("cannot take over a sandbox, so it is ended", "sandbox", r.id, "error", r.cause)
		r.owner.ID = r.id
	}
	if r.owner.ID != "" && !r.ended {
		m.recordEnd(r, reason+" Its last events may be missing.")
	}
	m.Log.Add(audit.Event{Facts: audit.Facts{
		Kind: audit.Daemon, Op: "clean", Verdict: audit.Info, Target: r.id,
		Reason: "Removed the remains of a sandbox.", Detail: r.cause.Error(),
	}})
}

// recordEnd tells the log, and the agentctl run that may be waiting.
func (m *Manager) recordEnd(r *remnant, reason string) {
	m.Log.Add(audit.Event{Facts: audit.Facts{
		Sandbox: r.owner, Kind: audit.Lifecycle, Op: "end", Verdict: audit.Info, Reason: reason,
	}})
	r.tally.note(reason)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keepSummary(r.id, r.owner.UID, r.tally.summary())
}

// keepSummary is called with m.mu held.
func (m *Manager) keepSummary(id string, uid uint32, summary api.Summary) {
	m.ended = append(m.ended[max(0, len(m.ended)+1-maxEnded):], endedSandbox{id, uid, summary})
}
