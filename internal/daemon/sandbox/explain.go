package sandbox

import (
	"context"
	"strconv"
	"sync"

	distil "github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/policy"
)

// Explain says what the sandbox was refused, up to this call.
func (s *Sandbox) Explain() distil.Explanation {
	s.catchUp()
	x := s.tally.all().Explain(s.ID, s.adviceSite())
	x.Lost = s.summary().Lost
	return x
}

// ExplainNew says what it was refused since the last such call. The log keeps the place for the
// next daemon.
func (s *Sandbox) ExplainNew() distil.Explanation {
	s.catchUp()
	told := audit.Event{Facts: audit.Facts{
		Sandbox: audit.Sandbox{ID: s.ID, Name: s.Name, UID: s.User.UID}, Kind: audit.Lifecycle, Op: distil.Told, Verdict: audit.Info,
	}}
	return s.tally.takeFresh(told, s.m.Log.Add).Explain(s.ID, s.adviceSite())
}

// catchUp counts the events that are on their way. It does not wait for the log's disk.
func (s *Sandbox) catchUp() {
	if s.mu.TryLock() { // or else a reload or the end is under way, and the next check will report them
		if !s.over {
			s.reportHits()
		}
		s.mu.Unlock()
	}
	if s.ready.Load() && s.broker != nil {
		_ = s.broker.Sync() // a dead broker has nothing more to say
	}
	s.m.syncEvents()
	s.backlog.wait()
}

func (s *Sandbox) adviceSite() distil.Site {
	return distil.Site{Home: s.User.Home, Workspace: s.Workspace, Fixed: sync.OnceValue(func() *policy.Policy {
		p, _ := s.policy().Fixed() // a part of what has compiled before
		return p
	})}
}

// Explain says what one of the caller's sandboxes, running or ended, was refused. A name means the
// last sandbox that had it, and no key the last of all.
func (m *Manager) Explain(ctx context.Context, c Caller, key string) (x distil.Explanation, err error) {
	if s, err := m.Find(c, key); key != "" && err == nil {
		return s.Explain(), nil
	} else if key != "" && api.Conflict.Is(err) {
		return x, err
	}
	m.Log.Flush()
	read := func(f audit.Filter, each func(*audit.Event)) error {
		f.UID = c.UID
		return m.Log.Read(ctx, store.Position{}, f, func(e *audit.Event, _ []byte) error { each(e); return nil }, nil)
	}
	var run audit.Run
	err = read(audit.Filter{Sandbox: key, Kind: audit.Lifecycle}, func(e *audit.Event) { run.Follow(e, func() {}) })
	switch s, notLive := m.Find(c, run.Sandbox.ID); {
	case err != nil:
		return x, err
	case !run.Found() && key == "":
		return x, api.NotFound.Errorf("the log holds no sandbox of yours; start one with agentctl run")
	case !run.Found():
		return x, api.NotInLog(key)
	case notLive == nil:
		return s.Explain(), nil
	}
	var ledger distil.Ledger
	if err := read(audit.Filter{Sandbox: run.Sandbox.ID}, func(e *audit.Event) { ledger.Add(e); run.Follow(e, func() {}) }); err != nil {
		return x, err
	}
	run.Ended = true // even if its daemon never saw that
	err = read(run.Losses(), run.AddLoss)
	x = ledger.All().Explain(run.Sandbox.ID, m.nextSite(run))
	x.Lost = run.Lost
	return x, err
}

// nextSite is for advice on a sandbox that has ended. What counts then is the baseline that its
// user's next one would get.
func (m *Manager) nextSite(run audit.Run) distil.Site {
	u, _ := LookupUser(strconv.FormatUint(uint64(run.Sandbox.UID), 10)) // a uid is always a user
	return distil.Site{Home: u.Home, Workspace: run.Workspace, Fixed: sync.OnceValue(func() (p *policy.Policy) {
		rules, err := policy.Parse(&policy.Request{}, m.settings.Load().Baseline)
		if err != nil {
			return nil
		}
		site := policy.Site{Workspace: "/", Home: u.Home, AccountHome: u.Home, UID: u.UID, Internal: m.state.internal()}
		var invalid error
		err = m.asUser(u, func() { rules, _, invalid = rules.Bind(site) })
		if err != nil || invalid != nil {
			return nil // the event's own rule is all that is known
		}
		p, _ = rules.Fixed()
		return p
	})}
}
