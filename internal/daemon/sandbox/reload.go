package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// Reload puts the sandbox under another policy, which ends all grants and approvals. If it fails, the old
// one holds.
func (s *Sandbox) Reload(c Caller, r api.ReloadRequest) (api.Reloaded, error) {
	rules, err := policy.Parse(&r.Policy, s.m.settings.Load().Baseline)
	if err != nil {
		return api.Reloaded{}, api.BadPolicy.Errorf("%v", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over || s.m.leaving.Load() {
		return api.Reloaded{}, s.errOver()
	}
	next := &change{Digests: rules.Digests(), Origin: origin(rules), By: actor(c)}
	p, warnings, err := s.planReload(rules)
	if err != nil {
		return api.Reloaded{}, api.BadPolicy.Errorf("%v", err)
	}
	if ended := granted(s.policy().Rules); len(ended) > 0 {
		warnings = append(warnings, "the reload has ended "+text.Clip(strings.Join(ended, ", "), maxGroupTarget))
	}
	next.Rules = p.Rules
	done, err := s.change(next, p)
	done.Warnings = append(warnings, done.Warnings...)
	return done, err
}

// planReload returns the policy that would be in force, or why the sandbox cannot change to it.
func (s *Sandbox) planReload(rules *policy.Rules) (p *policy.Policy, warnings []string, err error) {
	old := s.policy()
	if old.AuditOnly || rules.AuditOnly {
		return nil, nil, errAuditOnly
	}
	var invalid error
	err = s.asUser(func() { rules, warnings, invalid = old.Reload(rules, s.Digests, s.liveSite()) })
	if err = cmp.Or(err, invalid); err != nil {
		return nil, nil, err
	}
	if p, err = policy.Compile(rules); err != nil || old.Grants() != policy.GrantsNone {
		return p, warnings, err
	}
	if gain := p.Gain(old); gain != "" {
		return nil, nil, fmt.Errorf("%s, and this policy %s; start a new sandbox", onlyNarrows, gain)
	}
	return p, warnings, nil
}

// liveSite returns what a change is bound to.
func (s *Sandbox) liveSite() policy.Site {
	site := s.Site
	site.Started = s.Created
	return site
}

const onlyNarrows = "the sandbox runs under grants: none, so its rules can only be narrowed"

var errAuditOnly = errors.New("--audit-only records one run against one policy, so that cannot change; start a new sandbox")

// Grant widens the sandbox.
func (s *Sandbox) Grant(c Caller, r api.GrantRequest) (api.Reloaded, error) {
	until, term, err := deadline(r.Term)
	if err != nil {
		return api.Reloaded{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over || s.m.leaving.Load() {
		return api.Reloaded{}, s.errOver()
	}
	p, err := s.planGrant(r.Grant, until)
	if err != nil {
		return api.Reloaded{}, api.BadPolicy.Errorf("%v", err)
	}
	warnings, err := s.checkGrantedHosts(r.Host, p)
	if err != nil {
		return api.Reloaded{}, err
	}
	var entries []string
	for i, list := range [][]string{r.Read, r.Write, r.Delete, r.Host} {
		for _, entry := range list {
			entries = append(entries, []string{"--allow-read", "--allow-write", "--allow-delete", "--allow-host"}[i], entry)
		}
	}
	done, err := s.change(&change{
		Rules: p.Rules, Digests: s.Digests, By: actor(c),
		Op: "grant", Target: quote(entries), Reason: fmt.Sprintf("User %d granted this %s.", c.UID, term),
	}, p)
	done.Warnings = append(warnings, done.Warnings...)
	return done, err
}

func (s *Sandbox) planGrant(g policy.Grant, until time.Time) (p *policy.Policy, invalid error) {
	switch old := s.policy(); {
	case old.AuditOnly:
		return nil, errAuditOnly
	case old.Grants() == policy.GrantsNone:
		return nil, errors.New(onlyNarrows + "; start a new sandbox")
	}
	err := s.asUser(func() { p, invalid = s.policy().Grant(g, s.liveSite(), until) })
	return p, cmp.Or(err, invalid)
}

// deadline returns when a term that starts now ends, and the words for it.
func deadline(t api.Term) (until time.Time, words string, err error) {
	if t.Seconds == 0 {
		return until, "for as long as the sandbox runs", nil
	} else if t.Seconds < 0 || t.Seconds > api.MaxTerm.Seconds() {
		return until, "", api.BadRequest.Errorf("for_seconds must lie between 0 and %.0f, which is a year; leave it out for no end", api.MaxTerm.Seconds())
	}
	term := time.Duration(t.Seconds * float64(time.Second))
	return time.Now().Add(term).UTC(), "for " + term.String(), nil
}

func origin(rules *policy.Rules) string {
	var sources []string
	for _, source := range rules.Sources {
		sources = append(sources, source.Name)
	}
	return strings.Join(sources, ", ")
}

func actor(c Caller) audit.Actor {
	exe, _ := os.Readlink(proc.Path(c.PID, "exe")) // the ids are what counts
	status, _ := proc.ReadStatus(c.PID)
	return audit.Actor{PID: c.PID, PPID: status.Int("PPid"), UID: c.UID, Exe: exe}
}

// granted returns the names of the grants and approvals.
func granted(r *policy.Rules) (names []string) {
	for _, rule := range r.List {
		if r.Sources[rule.Source].Live {
			names = append(names, rule.Name)
		}
	}
	return slices.Compact(names)
}
