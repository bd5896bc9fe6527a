package sandbox

import (
	"fmt"
	"slices"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// Pending returns the requests of the caller's sandboxes, oldest first, with those of every refusal so far.
func (m *Manager) Pending(c Caller) []api.Request {
	m.Sync(c, "")
	list := []api.Request{}
	for _, s := range m.all() {
		if c.owns(s) && s.ready.Load() {
			list = append(list, s.Pending()...)
		}
	}
	slices.SortStableFunc(list, func(a, b api.Request) int { return a.Time.Compare(b.Time) })
	return list
}

// FindRequest returns the sandbox, among the caller's, that raised a request.
func (m *Manager) FindRequest(c Caller, id string) (*Sandbox, error) {
	for _, s := range m.all() {
		if _, err := s.request(id); err == nil && c.owns(s) && s.ready.Load() {
			return s, nil
		}
	}
	return nil, errNoRequest(id)
}

func errNoRequest(id string) error {
	return api.NotFound.Errorf("you have no request %q; it may be settled, or its sandbox may have ended. agentctl pending lists them", id)
}

func (s *Sandbox) request(id string) (request, error) {
	s.asks.mu.Lock()
	defer s.asks.mu.Unlock()
	if i := slices.IndexFunc(s.asks.list, func(r request) bool { return r.ID == id }); i >= 0 {
		return s.asks.list[i], nil
	}
	return request{}, errNoRequest(id)
}

// Approve allows what a request is for, even if it was rejected. It lifts no other rejection.
func (s *Sandbox) Approve(c Caller, id string, t api.Term) (api.Request, error) {
	until, term, err := deadline(t)
	if err != nil {
		return api.Request{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.request(id)
	switch {
	case s.over || s.m.leaving.Load():
		return api.Request{}, s.errOver()
	case err != nil:
		return api.Request{}, err
	case r.Root && c.UID != 0:
		return api.Request{}, api.Forbidden.Errorf("request %s comes from the administrator's baseline, so only root can approve it", id)
	case !s.policy().Waits(r.Ask):
		return api.Request{}, api.Conflict.Errorf("the rules have changed since request %s, and approving it would allow nothing", id)
	}
	s.asks.mu.Lock()
	rejected := s.asks.rejectedIn(r.Ask)
	s.asks.mu.Unlock()
	if rejected.ID != "" {
		return api.Request{}, api.Conflict.Errorf("request %s takes in %q, which was rejected; approve %s first to undo that, or else the folder's other requests one by one",
			id, rejected.Target, rejected.ID)
	}
	rules := s.Rules.Approve(r.Ask, id, until)
	p, err := policy.Compile(rules)
	if err != nil {
		return api.Request{}, api.BadPolicy.Errorf("%v", err)
	}
	if err := s.checkApprovedHost(r, p); err != nil {
		return api.Request{}, err
	}
	if _, err := s.change(&change{
		Rules: rules, Digests: s.Digests, By: actor(c),
		Op: "approve", Target: id, Reason: fmt.Sprintf("User %d lets the sandbox %s, %s.", c.UID, s.loggedScope(r), term),
	}, p); err != nil {
		return api.Request{}, err
	}
	s.editRequests(func(list []request) []request {
		return slices.DeleteFunc(list, func(r request) bool { return r.ID == id })
	})
	return s.describeRequest(r), nil
}

// Reject keeps a request refused, and all that it covers from being asked for again.
func (s *Sandbox) Reject(c Caller, id string) (api.Request, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.request(id)
	if s.over || s.m.leaving.Load() {
		return api.Request{}, s.errOver()
	} else if err != nil {
		return api.Request{}, err
	}
	r.Rejected = true
	covered := s.settledIDs(r.Covers)
	s.editRequests(func(list []request) []request {
		// An earlier rejection stays, since this one may be undone.
		list = append(slices.DeleteFunc(list, func(other request) bool { return other.ID == id || !other.Rejected && r.Covers(other.Ask) }), r)
		if oldest := slices.IndexFunc(list, func(r request) bool { return r.Rejected }); len(list) > maxRejected+maxPending {
			list = slices.Delete(list, oldest, oldest+1)
		}
		return list
	})
	s.add(audit.Event{Facts: audit.Facts{
		Kind: audit.Lifecycle, Op: "reject", Verdict: audit.Info, Target: id, Detail: covered, Process: actor(c),
		Reason: fmt.Sprintf("User %d does not let the sandbox %s.", c.UID, s.loggedScope(r)),
	}})
	s.m.Log.Flush()
	return s.describeRequest(r), nil
}

func (s *Sandbox) editRequests(edit func([]request) []request) {
	s.asks.mu.Lock()
	defer s.asks.mu.Unlock()
	s.asks.list = edit(s.asks.list)
	s.saveRequests()
}
