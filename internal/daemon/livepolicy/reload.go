package livepolicy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

const onlyNarrows = "the sandbox runs under grants: none, so its rules can only be narrowed"

var errAuditOnly = api.BadPolicy.Errorf("--audit-only records one run against one policy, so that cannot change; " +
	"start a new sandbox")

// site returns what a change's paths are relative to.
func (l *Policy) site() policy.Site {
	site := l.Record.Site
	site.Started = l.Record.Created
	return site
}

// notBound blames the policy, unless the sandbox or the daemon has started to stop meanwhile.
func notBound(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return api.BadPolicy.Errorf("%v", err)
}

// Reload puts the sandbox under other rules, which ends all grants and approvals.
func (l *Policy) Reload(ctx context.Context, c api.Caller, rules *policy.Rules) (api.Reloaded, error) {
	old := l.Current.Load()
	if old.AuditOnly || rules.AuditOnly {
		return api.Reloaded{}, errAuditOnly
	}
	next := state.Change{
		Digests: rules.Digests(), By: events.Actor(c), Op: audit.OpReload, Sources: audit.SourcesOf(rules),
		Reason: fmt.Sprintf("User %d replaced the policy. It comes from %s.", c.UID(), SourceNames(rules)),
	}
	type reloaded struct {
		policy   *policy.Policy
		warnings []string
	}
	digests, site := l.Record.Digests, l.site()
	r, err := userfs.Do(ctx, l.Files, func() (reloaded, error) {
		bound, warnings, err := old.Reload(rules, digests, site)
		if err != nil {
			return reloaded{}, err
		}
		p, err := policy.Compile(bound)
		return reloaded{p, warnings}, err
	})
	if err != nil {
		return api.Reloaded{}, notBound(ctx, err)
	}
	if old.Grants() == policy.GrantsNone {
		if gain := r.policy.Gain(old); gain != "" {
			return api.Reloaded{}, api.BadPolicy.Errorf("%s, and this policy %s; start a new sandbox",
				onlyNarrows, gain)
		}
	}
	if ended := grantNames(old.Rules); ended != "" {
		r.warnings = append(r.warnings, "the reload has ended "+text.Clip(ended, events.MaxTarget))
	}
	next.Rules = r.policy.Rules
	done, err := l.change(ctx, next, r.policy)
	done.Warnings = append(r.warnings, done.Warnings...)
	return done, err
}

// Grant widens the sandbox.
func (l *Policy) Grant(ctx context.Context, c api.Caller, r api.GrantMessage) (api.Reloaded, error) {
	old, site := l.Current.Load(), l.site()
	until, term, err := endOf(r.Term)
	switch {
	case err != nil:
		return api.Reloaded{}, err
	case old.AuditOnly:
		return api.Reloaded{}, errAuditOnly
	case old.Grants() == policy.GrantsNone:
		return api.Reloaded{}, api.BadPolicy.Errorf("%s; start a new sandbox",
			onlyNarrows)
	}
	p, err := userfs.Do(ctx, l.Files, func() (*policy.Policy, error) { return old.Grant(r.Grant, site, until) })
	if err != nil {
		return api.Reloaded{}, notBound(ctx, err)
	}
	warnings, err := l.Network.CheckGrant(r.Host, p)
	if err != nil {
		return api.Reloaded{}, err
	}
	flags := slices.Concat(asFlags("--allow-read", r.Read), asFlags("--allow-write", r.Write),
		asFlags("--allow-delete", r.Delete), asFlags("--allow-host", r.Host))
	done, err := l.change(ctx, state.Change{
		Rules: p.Rules, Digests: l.Record.Digests, By: events.Actor(c), Op: audit.OpGrant, Target: text.Command(flags),
		Reason: fmt.Sprintf("User %d granted this %s.", c.UID(), term),
	}, p)
	done.Warnings = append(warnings, done.Warnings...)
	return done, err
}

func asFlags(flag string, values []string) (words []string) {
	for _, value := range values {
		words = append(words, flag, value)
	}
	return words
}

// Approve allows what a request is for.
func (l *Policy) Approve(ctx context.Context, c api.Caller, id string, t api.Term) (api.Request, error) {
	until, term, err := endOf(t)
	if err != nil {
		return api.Request{}, err
	}
	r, err := l.Requests.Approvable(c, id)
	if err != nil {
		return api.Request{}, err
	}
	rules := l.Record.Rules.Approve(r.Ask, id, until)
	p, err := policy.Compile(rules)
	if err != nil {
		return api.Request{}, api.BadPolicy.Errorf("%v", err)
	}
	if err := l.Network.CheckApproval(l.Record.ID, id, r.Ask, p); err != nil {
		return api.Request{}, err
	}
	_, err = l.change(ctx, state.Change{
		Rules: rules, Digests: l.Record.Digests, By: events.Actor(c), Op: audit.OpApprove, Target: id,
		Reason: fmt.Sprintf("User %d lets the sandbox %s, %s.", c.UID(), l.Requests.Words(r), term),
	}, p)
	if err != nil {
		return api.Request{}, err
	}
	l.Requests.Forget(id)
	return l.Requests.Describe(r), nil
}

// SourceNames lists for people the profiles and files that rules come from.
func SourceNames(rules *policy.Rules) string {
	var names []string
	for _, source := range rules.Sources {
		names = append(names, source.Name)
	}
	return strings.Join(names, ", ")
}

// grantNames lists for people the grants and approvals among rules.
func grantNames(rules *policy.Rules) string {
	var names []string
	for _, rule := range rules.List {
		if rules.Sources[rule.Source].Live {
			names = append(names, rule.Name)
		}
	}
	return strings.Join(slices.Compact(names), ", ")
}
