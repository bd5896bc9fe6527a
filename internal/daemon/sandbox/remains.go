package sandbox

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/linux/cgroup"
)

// remnant is what is left of a sandbox that cannot be adopted.
type remnant struct {
	// record has no rules if it could not be read.
	record state.Record
	cause  error
	// killed says that it still had processes.
	killed bool

	// These come from the log. owner has no id if nothing shows that the sandbox ever started.
	owner  audit.Sandbox
	ended  bool
	events *events.Recorder
}

func (m *Manager) newRemnant(r state.Record, cause error) *remnant {
	return &remnant{record: r, cause: cause, events: m.Log.Recorder(r.Owner(), nil)}
}

// recall notes an event that an earlier daemon recorded.
func (r *remnant) recall(e *audit.Event) {
	if e.Sandbox.ID == r.record.ID {
		r.owner = e.Sandbox
		r.ended = r.ended || e.Ends()
		r.events.Recall(e)
	}
}

func (r *remnant) kill(work cgroup.Group) {
	r.killed = work.Populated()
	_ = work.StartKill() // discard does it again, and reports a failure
}

// discard removes remnants, and says why. The events come first: once a record is erased, no later daemon
// would know that they are due.
func (m *Manager) discard(remnants []*remnant) {
	for _, r := range remnants {
		m.report(r)
	}
	m.Log.Flush()
	// Other sandboxes' lookups wait for the start, and a process on a hung mount may never exit.
	const eraseTime = 2 * time.Second
	together(eraseTime, remnants, func(r *remnant) {
		if err := m.folder.Erase(m.tree, r.record.ID, r.record.Limiters); err != nil {
			slog.Error("cannot remove the remains of a sandbox", "sandbox", r.record.ID, "error", err)
		}
	})
}

// report tells the log, and the agentctl run that may be waiting.
func (m *Manager) report(r *remnant) {
	id := r.record.ID
	if r.record.Rules == nil { // no record says where its events start, or whose they are
		its := audit.Filter{Sandbox: id, Viewer: audit.ViewAll()}
		if err := m.read(context.Background(), store.Position{}, its, r.recall); err != nil {
			slog.Error("cannot find a sandbox in the log", "sandbox", id, "error", err)
		}
	} else if r.owner.ID == "" {
		r.owner = r.record.Owner()
	}

	reason := "The sandbox's processes had gone when agentd started, as after a reboot."
	cause := audit.CauseGone
	if r.killed {
		cause = audit.CauseFault
		reason = fmt.Sprintf("The sandbox was ended because agentd could not take it over: %v.", r.cause)
		slog.Error("cannot take over a sandbox, so it is ended", "sandbox", id, "error", r.cause)
		r.owner.ID = id
	}
	if r.owner.ID != "" && !r.ended {
		end := events.Lifecycle(audit.OpEnd, "", reason+" Its last events may be missing.")
		end.Sandbox, end.Cause = r.owner, cause
		m.Log.Add(end)
		r.events.Note(end.Reason)
		m.retire(r.owner, 0, r.events.Summary())
	}
	m.Log.Add(audit.Event{Facts: audit.Facts{
		Kind: audit.Daemon, Op: "clean", Verdict: audit.Info, Target: id,
		Reason: "Removed the remains of a sandbox.", Detail: r.cause.Error(),
	}})
}
