package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/policy"
)

// change is a new policy on its way into force. It stays in the record until it has arrived, so that
// the next daemon can finish what a crash cut short.
type change struct {
	Rules   *policy.Rules  `json:"policy"`
	Digests policy.Digests `json:"digests"`
	// Hidden says that the broker must open every file from now on.
	Hidden bool        `json:"hidden,omitempty"`
	By     audit.Actor `json:"by"`
	// Origin names the files that a reload came from. Any other change brings the words of its event.
	Origin string `json:"origin"`
	Op     string `json:"op,omitempty"`
	Target string `json:"target,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// event takes the ids of the requests that the change settles.
func (c *change) event(settled string) audit.Event {
	facts := audit.Facts{Kind: audit.Lifecycle, Op: c.Op, Verdict: audit.Info, Process: c.By, Target: c.Target, Detail: settled, Reason: c.Reason}
	if c.Op == "" {
		facts.Op, facts.Reason = "reload", fmt.Sprintf("User %d replaced the policy. It comes from %s.", c.By.UID, c.Origin)
	}
	return audit.Event{Facts: facts}
}

// change puts next, whose compiled form is p, in force. If it fails, the old rules hold. s.mu is held.
func (s *Sandbox) change(next *change, p *policy.Policy) (api.Reloaded, error) {
	if lacking := s.Terms.Lacking(next.Rules); len(lacking) > 0 {
		return api.Reloaded{}, api.BadPolicy.Errorf("the sandbox was started by an older agentd, whose broker does not know %s. "+
			"Its rules stay as they are; leave that out, or start a new sandbox", strings.Join(lacking, ", "))
	}
	var warnings []string
	if _, paths := next.Rules.Differs(s.Rules); paths {
		var refused error
		if err := s.asUser(func() { next.Hidden, warnings, refused = s.Plan.Carry(s.policy(), p) }); err != nil {
			return api.Reloaded{}, err
		} else if refused != nil {
			return api.Reloaded{}, api.BadPolicy.Errorf("%v", refused)
		}
		if err := s.checkSpellings(p); err != nil {
			return api.Reloaded{}, err
		}
	}
	s.Change = next
	if err := s.m.state.save(&s.record); err != nil {
		s.Change = nil
		return api.Reloaded{}, err
	}
	done, err := s.enact(s.policy(), p)
	done.Warnings = append(warnings, done.Warnings...)
	return done, err
}

// enact carries out s.Change, which leads from old to p. s.mu is held.
func (s *Sandbox) enact(old, p *policy.Policy) (done api.Reloaded, err error) {
	next := s.Change
	network, paths := next.Rules.Differs(s.Rules)
	hidden := s.Hidden || next.Hidden
	var doomed []refusedSocket
	var unlisted error
	before, after := s.kernelExpiry(s.Rules), s.kernelExpiry(next.Rules)
	err = s.broker.Expect(after)
	if err == nil && paths {
		err = s.changeFiles(p.Rules, p, hidden)
	}
	if err == nil && network {
		err = s.names.Change(p, func(open map[netip.Addr][]policy.Ports) error {
			if err := s.gate.change(p, open); err != nil {
				return fmt.Errorf("change the network rules: %w", err)
			}
			s.current.Store(p)
			// No more such sockets can be made now, and the resolver still knows their names.
			doomed, unlisted = s.refusedSockets(old, p)
			return nil
		})
	}
	if s.Change = nil; err != nil {
		var undone error
		if paths {
			undone = s.changeFiles(s.Rules, old, s.Hidden)
		}
		if undone == nil && !after.IsZero() {
			undone = s.broker.Settle(before)
		}
		s.endUnless(undone, "a change of its rules could be neither made nor undone")
		return done, errors.Join(err, s.m.state.save(&s.record))
	}
	s.current.Store(p)
	s.add(next.event(s.settledIDs(func(a policy.Ask) bool { return old.Waits(a) && !p.Waits(a) })))
	done.Cut, err = s.cut(doomed)
	if err := errors.Join(unlisted, err); err != nil {
		warning := fmt.Sprintf("connections that the new policy refuses may still be open: %v", err)
		done.Warnings = append(done.Warnings, warning)
		s.lifecycle("leftover", "", "After the change, "+warning+".")
	}
	if !after.Equal(before) {
		s.endUnless(s.broker.Settle(after), "its broker could not be told that a grant has ended")
	}
	s.m.Log.Flush()
	s.Rules, s.Digests, s.Hidden = next.Rules, next.Digests, hidden
	if err := s.m.state.save(&s.record); err != nil {
		slog.Error("cannot note that a change is complete; the next start will repeat it", "sandbox", s.ID, "error", err)
	}
	s.settleRequests()
	s.watchExpiry()
	done.Sandbox = s.Describe()
	return done, nil
}

// changeFiles switches each enforcer of the rules for paths in one step. p is rules, compiled.
func (s *Sandbox) changeFiles(rules *policy.Rules, p *policy.Policy, hidden bool) error {
	if s.Plan.LSM {
		if err := s.net.ChangeFiles(p); err != nil {
			return fmt.Errorf("change the file rules: %w", err)
		}
	}
	if err := s.judgeExecs(p, hidden); err != nil {
		return err
	}
	return s.broker.Update(broker.Update{Rules: rules, Hidden: hidden || s.Plan.Hidden})
}

// endUnless ends a sandbox that might otherwise be less confined than its policy says.
func (s *Sandbox) endUnless(err error, because string) {
	if err != nil {
		go s.End(fmt.Sprintf("The sandbox was ended because %s: %v.", because, err))
	}
}

// finishChange brings an adopted sandbox's enforcers to what its record says. s.mu is held.
func (s *Sandbox) finishChange() error {
	if !s.Rules.Expiry().IsZero() { // the last daemon may have suspended them
		if err := s.changeFiles(s.policy().Rules, s.policy(), s.Hidden); err != nil {
			return err
		}
	}
	if s.Change != nil {
		rules, _ := s.Change.Rules.At(time.Now())
		p, err := policy.Compile(rules)
		if err == nil {
			_, err = s.enact(s.policy(), p)
		}
		if err != nil {
			return err
		}
	}
	s.settleRequests()
	if err := s.endGrants(); err != nil {
		return err
	}
	return s.broker.Settle(s.kernelExpiry(s.Rules))
}

// kernelExpiry returns when the first of the grants ends that the kernel holds, or zero. Should no daemon
// take it back then, the broker freezes the sandbox until one does.
func (s *Sandbox) kernelExpiry(rules *policy.Rules) (first time.Time) {
	for _, rule := range rules.List {
		section, _, _ := strings.Cut(string(rule.Kind), ".")
		held := section != "tools"
		if held && !rule.Until.IsZero() && (first.IsZero() || rule.Until.Before(first)) {
			first = rule.Until
		}
	}
	return first
}

// expectSuspended precedes an adoption, which puts suspended grants back in the kernel and may yet fail.
func (s *Sandbox) expectSuspended() error {
	at := s.kernelExpiry(s.policy().Rules)
	if at.IsZero() {
		return nil
	}
	c, err := broker.Dial(s.dir(), s.add)
	if err != nil {
		return err
	}
	defer c.Leave()
	return c.Expect(at)
}

// watchExpiry sets the timer for the first grant to end, or stops it. s.mu is held.
func (s *Sandbox) watchExpiry() {
	if s.expiry != nil {
		s.expiry.Stop()
	}
	if s.over || s.Rules.Expiry().IsZero() {
		return
	}
	// Timers stand still while the host sleeps, and the clock does not.
	const lookAgain = 5 * time.Second
	s.expiry = time.AfterFunc(min(time.Until(s.Rules.Expiry()), lookAgain), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.over && !s.m.leaving.Load() {
			s.endUnless(s.endGrants(), "a grant could not be taken back")
		}
	})
}

// endGrants takes back the grants and approvals whose time is up. s.mu is held.
func (s *Sandbox) endGrants() error {
	rules, ended := s.Rules.At(time.Now())
	if len(ended) == 0 {
		s.watchExpiry()
		return nil
	}
	old, err := policy.Compile(s.Rules) // an adopted sandbox's policy lacks them already, but its connections do not
	p, invalid := policy.Compile(rules)
	if err := cmp.Or(err, invalid); err != nil {
		return err
	}
	// The record needs no note of this change: it holds the times.
	s.Change = &change{Rules: rules, Digests: s.Digests, Op: "expire", Target: strings.Join(ended, ", "), Reason: "Its time is up."}
	_, err = s.enact(old, p)
	return err
}

