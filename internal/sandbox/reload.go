package sandbox

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/proc"
	"github.com/agentd/agentd/policy"
)

// change is a new policy on its way into force. It stays in the record until it has arrived, so that
// the next daemon can finish what a crash cut short.
type change struct {
	Rules   *policy.Rules  `json:"policy"`
	Digests policy.Digests `json:"digests"`
	// Origin names the files that it came from.
	Origin string      `json:"origin"`
	By     audit.Actor `json:"by"`
}

// Reload puts the sandbox under another policy. If it fails, the old one holds.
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
	p, err := s.planChange(rules, next.Digests)
	if err != nil {
		return api.Reloaded{}, api.BadPolicy.Errorf("%v", err)
	}
	next.Rules, s.Change = p.Rules, next
	if err := s.m.state.save(&s.record); err != nil {
		s.Change = nil
		return api.Reloaded{}, err
	}
	done, err := s.enact(p)
	done.Warnings = append(done.Warnings, s.unprotected(rules)...)
	return done, err
}

// planChange returns the policy that would be in force, or why the sandbox cannot change to it.
func (s *Sandbox) planChange(rules *policy.Rules, digests policy.Digests) (*policy.Policy, error) {
	if s.Digests == nil {
		return nil, errors.New("an older agentd started this sandbox, and its policy cannot be compared; start a new one")
	}
	if fixed := slices.DeleteFunc(s.Digests.Differences(digests), func(section string) bool { return section == "network" }); len(fixed) > 0 {
		return nil, fmt.Errorf("only network can change in a running sandbox, and this policy differs in %s; "+
			"keep the rest as it was, with the same --profile, --allow-read and --allow-write, or start a new sandbox", strings.Join(fixed, ", "))
	}
	old := s.policy()
	p, err := policy.Compile(old.WithNetworkOf(rules))
	if err != nil {
		return nil, err
	}
	if gain := p.NetworkGain(old); old.NoGrants && gain != "" {
		return nil, fmt.Errorf("the sandbox runs under grants: none, so its rules can only be narrowed, and this policy %s; start a new sandbox", gain)
	}
	return p, nil
}

// enact carries out s.Change, whose compiled form is p. s.mu is held.
func (s *Sandbox) enact(p *policy.Policy) (done api.Reloaded, err error) {
	old, next := s.policy(), s.Change
	var doomed []refusedSocket
	var unlisted error
	err = s.names.Change(p, func(open map[netip.Addr][]policy.Ports) error {
		if err := s.gate.change(p, open); err != nil {
			return err
		}
		s.current.Store(p)
		// No more such sockets can be made now, and the resolver still knows their names.
		doomed, unlisted = s.refusedSockets(old, p)
		return nil
	})
	if s.Change = nil; err != nil {
		return done, errors.Join(fmt.Errorf("change the network rules: %w", err), s.m.state.save(&s.record))
	}
	s.add(audit.Event{Facts: audit.Facts{
		Kind: audit.Lifecycle, Op: "reload", Verdict: audit.Info, Process: next.By,
		Reason: fmt.Sprintf("User %d replaced the policy. It comes from %s.", next.By.UID, next.Origin),
	}})
	done.Cut, err = s.cut(doomed)
	if err := errors.Join(unlisted, err); err != nil {
		warning := fmt.Sprintf("connections that the new policy refuses may still be open: %v", err)
		done.Warnings = append(done.Warnings, warning)
		s.lifecycle("leftover", "", "After the reload, "+warning+".")
	}
	s.m.Log.Flush()
	s.Rules, s.Digests = next.Rules, next.Digests
	if err := s.m.state.save(&s.record); err != nil {
		slog.Error("cannot note that a reload is complete; the next start will repeat it", "sandbox", s.ID, "error", err)
	}
	done.Sandbox = s.Describe()
	return done, nil
}

// finishChange completes a reload that the last daemon began. s.mu is held.
func (s *Sandbox) finishChange() error {
	if s.Change == nil {
		return nil
	}
	p, err := policy.Compile(s.Change.Rules)
	if err == nil {
		_, err = s.enact(p)
	}
	return err
}

// unprotected warns of policy files that the sandbox could rewrite before the next reload.
func (s *Sandbox) unprotected(rules *policy.Rules) (warnings []string) {
	_ = s.asUser(func() { // it has worked for this user before
		for _, source := range rules.Sources {
			if filepath.IsAbs(source.Name) && !source.Fixed && !strings.HasPrefix(source.Name, "/dev/") &&
				s.policy().File(policy.Write, policy.Resolve(source.Name)).Allowed {
				warnings = append(warnings, "the sandbox can change "+source.Name+", since only the files that it started from are protected; keep it where the sandbox cannot write")
			}
		}
	})
	return warnings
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
