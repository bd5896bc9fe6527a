package livepolicy

import (
	"context"
	"fmt"
	"slices"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// TakeBaseline puts the sandbox under another baseline, whole or not at all. held returns its processes' variables.
func (l *Policy) TakeBaseline(ctx context.Context, b *policy.Baseline, held func() []string) error {
	old := l.Current.Load()
	before := l.Record.Rules
	site := l.site()
	type taken struct {
		rules  *policy.Rules
		policy *policy.Policy
	}
	next, err := userfs.Do(ctx, l.Files, func() (t taken, err error) {
		if t.rules, err = old.Under(before, b, site); err != nil {
			return t, err
		}
		t.policy, err = policy.Compile(t.rules)
		return t, err
	})
	if err != nil {
		return err
	}
	if err := next.rules.CheckProxied(before, l.proxied()); err != nil {
		return err
	}
	if name := next.rules.NewlyDropped(before, held); name != "" {
		return fmt.Errorf("it drops %s, which a process holds already", text.Clip(text.Line(name), 100))
	}
	reason := "The administrator has changed the baseline."
	if ended := grantNames(before); ended != grantNames(next.rules) {
		reason += " It has grants: none, so the user's grants and approvals have ended."
	}
	_, err = l.change(ctx, state.Change{
		Rules: next.rules, Digests: l.Record.Digests.AfterBaseline(next.rules),
		Op: audit.OpReload, Target: "baseline", Reason: reason,
	}, next.policy)
	return err
}

// proxied returns the hosts that the sandbox's proxy connects to, without the sandbox's own rules being asked.
func (l *Policy) proxied() (destinations []string) {
	if !l.Record.HasProxy() {
		return nil
	}
	for _, c := range l.Record.Rules.Credentials {
		served := slices.ContainsFunc(l.Record.Routes, func(r state.Route) bool { return r.Env == c.Env })
		if served && !c.InPlace() {
			destinations = append(destinations, c.Address())
		}
	}
	return append(destinations, l.Record.Upstreams...)
}
