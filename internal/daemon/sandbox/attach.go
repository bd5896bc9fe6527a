package sandbox

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/enter/attach"
	"github.com/agentd/agentd/internal/enter/launch"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// attach confines a running tree, and returns what could not be taken back from it.
func (s *Sandbox) attach(n *newcomer, how launch.Confinement) ([]string, error) {
	// A running program has addresses cached, and will not ask for them again.
	s.m.resolver.Prime(s.names, s.policy().Names())
	if err := cmp.Or(s.applyLimits(), s.broker.Sync()); err != nil {
		return nil, err
	}
	terms, err := s.terms()
	if err != nil {
		return nil, err
	}
	job := attach.Job{
		PID: n.PID, Caller: n.caller.PID, Rules: s.policy().Rules, Owner: n.owner, Groups: s.User.Groups,
		Cgroups: s.m.tree.Destinations(s.work(), s.Limiters), Own: s.helpers(), Confinement: how,
		FindHandlers: s.Plan.TrapHandlers, Terms: terms,
	}
	if s.Plan.LSM {
		job.Claimer = &bpf.Claimer{Pins: s.m.state.pins(), Cgroup: s.cgroupID}
	}
	result, err := attach.Run(job, n.Process, s.broker, s.m.state.lock)
	if err != nil {
		go s.End("An attach failed half way, so the sandbox was ended rather than left partly confined.")
		return nil, err
	} else if result.Error != "" {
		return nil, api.Conflict.Errorf("%s. Nothing was changed", result.Error)
	}
	if err := s.broker.Sync(); err != nil {
		return nil, err
	}
	if len(result.Interruptible) > 0 {
		_ = s.broker.Trace(result.Interruptible) // it fails only with the broker, whose death ends the sandbox
	}
	var warnings []string
	for _, l := range result.Leftovers {
		if warning := s.explainLeftover(l); warning != "" && l.PID != n.caller.PID {
			warnings = append(warnings, fmt.Sprintf("process %d %s", l.PID, warning))
		}
	}
	secrets := map[string]bool{}
	for _, pid := range result.Processes {
		environ, _ := proc.Strings(pid, "environ")
		if confined, _ := proc.Cgroups(pid); confined[""] != s.m.tree.Name(s.work()) {
			continue // it has ended, and its number may be a stranger's
		}
		_, dropped := s.policy().Environ(environ)
		for _, name := range dropped {
			secrets[text.UTF8(name)] = true
		}
	}
	if len(secrets) > 0 {
		warnings = append(warnings, "the environment still holds what run would have dropped: "+strings.Join(slices.Sorted(maps.Keys(secrets)), ", "))
	}
	unset := slices.DeleteFunc(slices.Sorted(maps.Keys(s.policy().SetEnv)), func(name string) bool {
		return slices.Contains(n.environ, name+"="+s.policy().SetEnv[name])
	})
	if len(unset) > 0 {
		warnings = append(warnings, "a running process's environment cannot be changed, so it lacks what run would have set: "+strings.Join(unset, ", "))
	}
	slices.Sort(warnings)
	warnings = slices.Compact(warnings)
	for _, warning := range warnings {
		s.add(audit.Event{Facts: audit.Facts{Kind: audit.Lifecycle, Op: "leftover", Verdict: audit.Info, Reason: warning}})
	}
	return warnings, nil
}

func (s *Sandbox) explainLeftover(l attach.Leftover) string {
	var d policy.Decision
	var what string
	switch l.Kind {
	case attach.Killed:
		return "could not be confined, and was killed: " + l.Name
	case attach.Connection:
		return "had a connection to " + l.Name + ", which was closed; new ones are judged"
	case attach.Listener:
		return "still listens on " + l.Name + "; that socket, and those that it accepts, are outside the network rules until it listens anew"
	case attach.ReadableFile:
		d, what = s.policy().File(policy.Read, l.Name), "still has "+l.Name+" open for reading"
	case attach.WritableFile:
		d, what = s.policy().File(policy.Write, l.Name), "still has "+l.Name+" open for writing"
	case attach.Journal:
		return "still writes its output to the journal, through " + l.Name
	}
	if d.Allowed {
		return ""
	}
	return what + ", which " + d.Rule.Name + " would refuse"
}
