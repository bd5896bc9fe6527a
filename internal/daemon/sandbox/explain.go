package sandbox

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/policy"
)

// Explain says what the sandbox was refused, up to this call.
func (s *Sandbox) Explain() api.Explanation {
	s.catchUp()
	x := s.explain(s.events.All())
	x.Lost = s.summary().Lost
	return x
}

// ExplainNew says what it was refused since the last such call.
func (s *Sandbox) ExplainNew(call api.HookCall) (api.Explanation, error) {
	s.catchUp()
	if call.WouldWait && len(s.requests.Pending()) > 0 {
		return api.Explanation{}, api.Conflict.Errorf("a request is pending; wait for its answer, and ask again")
	}
	return s.explain(s.events.TakeFresh(call.Failed)), nil
}

func (s *Sandbox) explain(denials explain.Snapshot) api.Explanation {
	x := denials.Explain(s.record.ID, s.adviceSite())
	if x.Denials > 0 && len(s.requests.Pending()) > 0 {
		x.Notes = append(x.Notes, "A person can answer with agentctl pending --watch, in another terminal. "+
			"Inside, agentctl explain --wait 2m returns once they have.")
	}
	return x
}

// AwaitRequests returns the pending requests once they are others than the known ones, or ctx or the sandbox has ended.
func (s *Sandbox) AwaitRequests(ctx context.Context, known []string) []api.Request {
	s.catchUp()
	for {
		changed := s.requests.Changed()
		pending := s.requests.Pending()
		if !slices.EqualFunc(pending, known, func(r api.Request, id string) bool { return r.ID == id }) {
			if len(known) > 0 { // an answer is in force, and among the events, once its turn is over
				_ = s.life.do(func() error { return nil })
			}
			return append([]api.Request{}, pending...)
		}
		select {
		case <-changed:
			continue
		case <-ctx.Done():
		case <-s.life.alive.Done():
		}
		return append([]api.Request{}, pending...)
	}
}

// catchUp counts the events that are on their way. It does not wait for the log's disk.
func (s *Sandbox) catchUp() {
	if !s.life.is(running, overtime) {
		return
	}
	s.limits.report()
	_ = s.helpers.broker.Sync() // a dead broker has nothing more to say
	s.m.syncKernel()
	s.translator.Wait()
}

func (s *Sandbox) adviceSite() explain.Site {
	fixed := sync.OnceValue(func() *policy.Policy {
		p, _ := s.policy().Fixed() // a part of what has compiled before
		return p
	})
	site := explain.Site{Home: s.record.User.Home, Workspace: s.record.Workspace, Fixed: fixed}
	if s.takesFolders() {
		site.IsFolder = s.translator.IsFolder
	}
	return site
}

func (m *Manager) read(ctx context.Context, from store.Position, f audit.Filter, each func(*audit.Event)) error {
	return m.Log.EachEvent(ctx, from, f, func(e *audit.Event, _ []byte) error {
		each(e)
		return nil
	}, nil)
}

// Explain says what one of the caller's sandboxes, running or ended, was refused. A name means the
// last sandbox that had it, and no key the last of all.
func (m *Manager) Explain(ctx context.Context, c api.Caller, key string) (x api.Explanation, err error) {
	switch s, err := m.Find(c, key); {
	case key == "":
	case err == nil:
		return s.Explain(), nil
	case api.Conflict.Is(err):
		return x, err
	}
	m.Log.Flush()
	read := func(f audit.Filter, each func(*audit.Event)) error {
		f.Viewer = c.Viewer()
		return m.read(ctx, store.Position{}, f, each)
	}
	var run audit.Run
	follow := func(e *audit.Event) { run.Follow(e, func() {}) }
	err = read(audit.Filter{Sandbox: key, Kind: audit.Lifecycle}, follow)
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
	var ledger explain.Ledger
	err = read(audit.Filter{Sandbox: run.Sandbox.ID}, func(e *audit.Event) {
		ledger.Add(e)
		follow(e)
	})
	if err != nil {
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
func (m *Manager) nextSite(run audit.Run) explain.Site {
	u, _ := LookupUser(strconv.FormatUint(uint64(run.Sandbox.UID), 10)) // a uid is always a user
	site := policy.Site{Workspace: "/", Home: u.Home, AccountHome: u.Home, UID: u.UID, Internal: m.folder.Internal()}
	fixed := sync.OnceValue(func() *policy.Policy {
		rules, err := m.parse(&policy.Spec{})
		if err != nil {
			return nil // the event's own rule is all that is known
		}
		p, _ := userfs.Do(m.alive, m.threads.Of(u), func() (*policy.Policy, error) {
			bound, _, err := rules.Bind(site)
			if err != nil {
				return nil, err
			}
			return bound.Fixed()
		})
		return p
	})
	return explain.Site{Home: u.Home, Workspace: run.Workspace, Fixed: fixed, Ended: true}
}
