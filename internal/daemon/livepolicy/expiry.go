package livepolicy

import (
	"strings"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/policy"
)

// No enforcer keeps a clock for a timed grant. The daemon takes it back, as one more change. Should none do so in
// time, the broker freezes the sandbox until one has.

// firstEnd returns when the broker must freeze the sandbox unless the rules have changed, or zero. The approval of
// a tool's call does not count, since no tool runs without a daemon.
func firstEnd(rules *policy.Rules) (first time.Time) {
	for _, rule := range rules.List {
		timed := rule.Kind != policy.ToolApproved && !rule.Until.IsZero()
		if timed && (first.IsZero() || rule.Until.Before(first)) {
			first = rule.Until
		}
	}
	return first
}

// WarnBroker must precede the adoption of a sandbox with the policy p, which writes its timed grants to the kernel
// again and may yet fail.
func WarnBroker(p *policy.Policy, dial func() (*broker.Client, error)) error {
	end := firstEnd(p.Rules)
	if end.IsZero() {
		return nil
	}
	client, err := dial()
	if err != nil {
		return err
	}
	defer client.Leave()
	return client.TightenDeadline(end)
}

// watchExpiry sets the timer for the first grant to end.
func (l *Policy) watchExpiry() {
	if l.expiry != nil {
		l.expiry.Stop()
	}
	// Timers stand still while the host sleeps, and the clock does not.
	const lookAgain = 5 * time.Second
	if end := l.Record.Rules.Expiry(); !end.IsZero() {
		l.expiry = time.AfterFunc(min(time.Until(end), lookAgain), l.OnExpiry)
	}
}

// EndGrants takes back the grants and approvals whose time is up.
func (l *Policy) EndGrants() error {
	rules, ended := l.Record.Rules.At(time.Now())
	if len(ended) == 0 {
		l.watchExpiry()
		return nil
	}
	// An adopted sandbox's policy lacks them already, but its connections do not.
	old, err := policy.Compile(l.Record.Rules)
	if err != nil {
		return err
	}
	p, err := policy.Compile(rules)
	if err != nil {
		return err
	}
	// The record needs no note of this change: it holds the times.
	_, err = l.enact(&state.Change{
		Rules: rules, Digests: l.Record.Digests,
		Op: audit.OpExpire, Target: strings.Join(ended, ", "), Reason: "Its time is up.",
	}, old, p, false)
	return err
}

// endOf returns when a term that starts now ends, and the words for it.
func endOf(t api.Term) (until time.Time, words string, err error) {
	switch longest := api.MaxTerm.Seconds(); {
	case t.Seconds == 0:
		return until, "for as long as the sandbox runs", nil
	case t.Seconds < 0 || t.Seconds > longest:
		return until, "", api.BadRequest.Errorf("for_seconds must lie between 0 and %.0f, which is a year; "+
			"leave it out for no end", longest)
	}
	term := time.Duration(t.Seconds * float64(time.Second))
	return time.Now().Add(term).UTC(), "for " + term.String(), nil
}
