package sandbox

import (
	"errors"
	"fmt"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/enter/inherit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

// inheritCgroups gives the sandbox the limits and the filters of the v2 group that its first process will leave.
func (s *Sandbox) inheritCgroups(inherited cgroup.Inherited) error {
	if err := s.m.tree.Inherit(inherited, s.work()); err != nil {
		return err
	}
	return inherit.CopyPrograms(inherited.From[""], s.group)
}

// helperGroups returns the groups of the processes that work for the sandbox.
func (s *Sandbox) helperGroups() []cgroup.Group {
	if len(s.Routes) > 0 {
		return []cgroup.Group{s.helpers(), s.proxyGroup()}
	}
	return []cgroup.Group{s.helpers()}
}

// enlistHelpers has the v1 hierarchies count the helpers' work as the sandbox's.
func (s *Sandbox) enlistHelpers(inherited cgroup.Inherited) error {
	for _, g := range s.helperGroups() {
		pids, err := g.Processes()
		if err != nil {
			return err
		}
		for _, pid := range pids {
			if err := s.m.tree.Enlist(pid, inherited, s.Limiters); err != nil {
				return err
			}
		}
	}
	return nil
}

// ownTerms returns the part of the sandbox's terms that is known before it has been built.
func (s *Sandbox) ownTerms(rules *policy.Rules) (terms inherit.Terms, err error) {
	terms = inherit.Terms{UID: s.User.UID, GID: s.User.GID}
	for _, c := range rules.Credentials {
		if !c.FromCaller() {
			terms.Outside = "credentials from a file or a command"
		}
	}
	if len(rules.Tools) > 0 {
		terms.Outside = "tools"
	}
	terms.Inspector, err = bpf.LoadInspector()
	return terms, err
}

// admitFirst checks the process that a sandbox is made for, whose rights the broker gets. It comes before
// anything is done to files on the caller's behalf.
func (s *Sandbox) admitFirst(first *newcomer, rules *policy.Rules) error {
	terms, err := s.ownTerms(rules)
	if err != nil {
		return err
	}
	if !s.m.lsm {
		terms.Broker = &inherit.Broker{Rights: first.rights}
	}
	if err := terms.AdmitThreads(first.PID, []int{first.PID}); err != nil {
		return api.Forbidden.Errorf("%v", err)
	}
	return nil
}

// terms returns what any other process must meet. It asks the kernel about the broker, which an earlier
// daemon may have started. s.mu is held.
func (s *Sandbox) terms() (inherit.Terms, error) {
	terms, err := s.ownTerms(s.Rules)
	if err != nil {
		return terms, err
	}
	terms.Mounts, terms.Destinations = s.m.tree.Mounts(), s.m.tree.Destinations(s.work(), s.Limiters)
	if s.Plan.LSM {
		return terms, nil
	}
	if err := s.broker.Sync(); err != nil { // once it answers, it is no longer root
		return terms, err
	}
	pids, err := s.helpers().Processes()
	if len(pids) == 0 {
		return terms, errors.Join(errBrokerDied, err)
	}
	status, err := proc.ReadStatus(pids[0])
	if err != nil {
		return terms, fmt.Errorf("%w: %w", errBrokerDied, err)
	}
	terms.Broker = &inherit.Broker{Rights: inherit.RightsOf(s.User.UID, status)}
	terms.Broker.Cgroups, err = terms.Mounts.Of(pids[0])
	return terms, err
}

// admitLater checks a process that joins a running sandbox. Of a launcher only the main thread counts, since
// that is the one that becomes the command.
func (s *Sandbox) admitLater(n *newcomer) error {
	terms, err := s.terms()
	if err != nil {
		return err
	}
	if err := terms.Admit(n.PID, []int{n.PID}); err != nil {
		return api.Forbidden.Errorf("%v", err)
	}
	return nil
}
