package sandbox

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/enter/attach"
	"github.com/agentd/agentd/internal/enter/inherit"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// attach confines a running tree. If that fails the terms of a guarding broker, it does without that.
func (s *Sandbox) attach(n *candidate) (joined api.Joined, err error) {
	guarding, err := s.guardingBroker(n)
	if err != nil {
		return joined, err
	}
	joined.Warnings, err = s.attachTree(n, &s.record.Plan, guarding)
	if guarding != nil && (api.Conflict.Is(err) || api.Forbidden.Is(err)) { // which has changed nothing
		joined.Warnings, err = s.attachTree(n, s.record.Plan.WithoutGuards(), nil)
		joined.Warnings = append(joined.Warnings, unguardedWarning)
	}
	return joined, err
}

// attachTree returns what could not be taken back from the tree.
func (s *Sandbox) attachTree(n *candidate, plan *broker.Plan, guarding *inherit.Broker) ([]string, error) {
	p, client := s.policy(), s.helpers.broker
	how, err := s.confinement(plan)
	if err != nil {
		return nil, err
	}
	s.network.Prime()
	if err := s.limits.apply(); err != nil {
		return nil, err
	}
	if err := client.Sync(); err != nil {
		return nil, err
	}
	terms, err := s.terms()
	if err != nil {
		return nil, err
	}
	terms.Broker = cmp.Or(guarding, terms.Broker)
	result, err := attach.Run(attach.Job{
		PID: n.PID, Caller: n.caller.PID(), Rules: p.Rules, Owner: n.owner,
		Rights:  inherit.Rights{Groups: s.record.User.Groups, Capabilities: n.rights.Capabilities},
		Cgroups: terms.Destinations, Own: s.groups.broker, Confinement: how, Terms: terms,
		FindHandlers: plan.TrapHandlers, FindIPC: plan.TrapIPC,
		Claimer: s.engine.Claimer(s.groups.workID),
	}, n.Process, s.spaces, client, s.m.folder.Lock)
	if err != nil {
		s.kill("An attach failed half way, so the sandbox was ended rather than left partly confined.")
		return nil, err
	}
	if result.Error != "" {
		return nil, api.Conflict.Errorf("%s. Nothing was changed", result.Error)
	}
	if err := s.life.killed(); err != nil {
		return nil, err
	}
	if err := client.Sync(); err != nil {
		return nil, err
	}
	if len(result.Interruptible) > 0 {
		_ = client.Trace(result.Interruptible) // it fails only with the broker, whose death ends the sandbox
	}

	warnings := environmentWarnings(p, n.environ, result.Processes, s.m.tree.Name(s.groups.work))
	for _, l := range result.Leftovers {
		if warning := leftoverWarning(p, l); warning != "" && l.PID != n.caller.PID() {
			warnings = append(warnings, fmt.Sprintf("process %d %s", l.PID, warning))
		}
	}
	slices.Sort(warnings)
	warnings = slices.Compact(warnings)
	for _, warning := range warnings {
		s.events.Add(events.Lifecycle(audit.OpLeftover, "", warning))
	}
	if err := s.limits.share(&s.helpers); err != nil {
		s.abort("its broker could not be held to its limits", err)
		return nil, err
	}
	return warnings, nil
}

// environmentWarnings says how the environment of a tree that is now in the cgroup work differs from a launched one.
// top is that of the process that the caller named.
func environmentWarnings(p *policy.Policy, top []string, pids []int, work string) (warnings []string) {
	secrets := map[string]bool{}
	for _, pid := range pids {
		environ, _ := proc.Strings(pid, "environ")
		if proc.Cgroup(pid) != work {
			continue // it has ended, and its number may be a stranger's
		}
		_, dropped := p.Environ(environ)
		for _, name := range dropped {
			secrets[text.UTF8(name)] = true
		}
	}
	if len(secrets) > 0 {
		warnings = append(warnings, "the environment still holds what run would have dropped: "+
			strings.Join(slices.Sorted(maps.Keys(secrets)), ", "))
	}
	unset := slices.DeleteFunc(slices.Sorted(maps.Keys(p.SetEnv)), func(name string) bool {
		return slices.Contains(top, name+"="+p.SetEnv[name])
	})
	if len(unset) > 0 {
		warnings = append(warnings, "a running process's environment cannot be changed, "+
			"so it lacks what run would have set: "+strings.Join(unset, ", "))
	}
	return warnings
}

// leftoverWarning is empty for what the policy allows.
func leftoverWarning(p *policy.Policy, l attach.Leftover) string {
	op, use := policy.Read, "reading"
	switch l.Kind {
	case attach.Killed:
		return "could not be confined, and was killed: " + l.Name
	case attach.Connection:
		return "had a connection to " + l.Name + ", which was closed; new ones are judged"
	case attach.Listener:
		return "still listens on " + l.Name + "; that socket, and those that it accepts, " +
			"are outside the network rules until it listens anew"
	case attach.Journal:
		return "still writes its output to the journal, through " + l.Name
	case attach.WritableFile:
		op, use = policy.Write, "writing"
	}
	if d := p.File(op, l.Name); !d.Allowed {
		return "still has " + l.Name + " open for " + use + ", which " + d.Rule.Name + " would refuse"
	}
	return ""
}
