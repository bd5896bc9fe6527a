package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/livepolicy"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/linux/cgroup"
)

// adopt takes over the sandboxes that an earlier daemon left, and removes the remains of those that
// cannot be: their daemon died while building them, the host has been restarted, or their record is damaged.
func (m *Manager) adopt() ([]*Sandbox, error) {
	var adopted []*Sandbox
	var remnants []*remnant
	recall := map[string]func(*audit.Event){}
	from := m.Log.End()
	for _, id := range m.folder.IDs(m.tree) {
		r, err := m.folder.Load(id)
		if errors.Is(err, state.ErrNewerFormat) && m.tree.Sandbox(id).Populated() {
			return nil, fmt.Errorf("cannot take over sandbox %s (%w); it stays confined. "+
				"Start the newer agentd, or end it with --teardown", id, err)
		}
		if err != nil {
			err = fmt.Errorf("its record cannot be read: %w", err)
			remnants = append(remnants, m.newRemnant(state.Record{ID: id, Limiters: r.Limiters}, err))
			continue
		}
		if r.Log.Before(from) {
			from = r.Log
		}
		s := m.newSandbox(r)
		if err := s.restore(); err != nil {
			s.life.stop(err)
			rest := m.newRemnant(r, err)
			remnants, recall[id] = append(remnants, rest), rest.recall
			continue
		}
		adopted, recall[id] = append(adopted, s), s.recall
	}
	// This comes before all that takes time, since their rules may no longer hold.
	for _, r := range remnants {
		r.kill(m.tree)
	}
	err := m.read(context.Background(), from, audit.Filter{Viewer: audit.ViewAll()}, func(e *audit.Event) {
		if count := recall[e.Sandbox.ID]; count != nil {
			count(e)
		}
	})
	if err != nil {
		slog.Error("cannot count the adopted sandboxes' earlier denials", "error", err)
	}
	m.discard(remnants)
	together(patience, adopted, func(s *Sandbox) {
		if err := livepolicy.WarnBroker(s.policy(), s.helpers.dialBroker); err != nil {
			slog.Error("a sandbox's broker does not answer", "sandbox", s.record.ID, "error", err) // so resume ends it
		}
	})
	for _, s := range adopted {
		// One without processes has nothing to lose, and systemd may be removing its cgroups just now.
		if err := s.connect(); err != nil && !errors.Is(err, errBrokerDied) && s.groups.work.Populated() {
			return nil, fmt.Errorf("take over sandbox %s, which stays confined: %w", s.record.ID, err)
		}
		_ = s.helpers.dialProxy() // resume ends a sandbox that lacks a helper
	}
	// What could not be killed stays confined.
	inUse := map[uint64]bool{}
	for _, id := range m.tree.Sandboxes() {
		if work, err := groupsOf(m.tree, id).work.ID(); err == nil {
			inUse[work] = true
		}
	}
	return adopted, m.kernel.Sweep(func(work uint64) bool { return inUse[work] })
}

// restore readies a sandbox whose record was found, or says why its rules would not hold.
func (s *Sandbox) restore() (err error) {
	if _, err := s.groups.ids(len(s.record.Routes) > 0); err != nil {
		return fmt.Errorf("one of its cgroups is missing: %w", err)
	}
	if s.engine, err = s.m.engines.Adopt(s.record.Engine); err != nil {
		return err
	}
	p, err := livepolicy.CompileNow(s.record.Rules)
	if err != nil {
		return fmt.Errorf("its policy no longer compiles: %w", err)
	}
	s.current.Store(p)
	s.requests.Load()
	return s.life.move(running)
}

// recall counts an event that an earlier daemon recorded.
func (s *Sandbox) recall(e *audit.Event) {
	s.events.Recall(e)
	s.limits.recall(e)
}

// resume starts to supervise an adopted sandbox.
func (s *Sandbox) resume() {
	switch {
	case s.helpers.broker == nil:
		s.End(s.helpers.whyGone("its broker died", ""))
		return
	case len(s.record.Routes) > 0 && s.helpers.proxy == nil:
		s.End("The sandbox was ended because " + proxyDied + ".")
		return
	}
	s.events.Add(events.Lifecycle(audit.OpAdopt, "", ""))
	err := s.life.do(func() error {
		if err := s.listenInside(); err != nil {
			s.events.Add(events.Lifecycle(audit.OpLeftover, "", fmt.Sprintf("agentctl will not work inside: %v.", err)))
		}
		if err := s.rules.Resume(); err != nil {
			return fmt.Errorf("a change of its rules could not be completed: %w", err)
		}
		if err := s.supervise(); err != nil {
			return fmt.Errorf("it could not be watched: %w", err)
		}
		return nil
	})
	if err != nil {
		s.End(fmt.Sprintf("The sandbox was ended because %v.", err))
	}
}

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

func (r *remnant) kill(tree cgroup.Tree) {
	work := groupsOf(tree, r.record.ID).work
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
	if r.killed {
		reason = fmt.Sprintf("The sandbox was ended because agentd could not take it over: %v.", r.cause)
		slog.Error("cannot take over a sandbox, so it is ended", "sandbox", id, "error", r.cause)
		r.owner.ID = id
	}
	if r.owner.ID != "" && !r.ended {
		end := events.Lifecycle(audit.OpEnd, "", reason+" Its last events may be missing.")
		end.Sandbox = r.owner
		m.Log.Add(end)
		r.events.Note(end.Reason)
		m.retire(r.owner, 0, r.events.Summary())
	}
	m.Log.Add(audit.Event{Facts: audit.Facts{
		Kind: audit.Daemon, Op: "clean", Verdict: audit.Info, Target: id,
		Reason: "Removed the remains of a sandbox.", Detail: r.cause.Error(),
	}})
}
