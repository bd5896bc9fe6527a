package sandbox

import (
	"fmt"
	"strings"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

// judgeExecs has the kernel judge the program that each exec loads, if Landlock would run one that p refuses.
// The broker alone cannot stop that, since a name can change after its verdict. hidden is as in a change.
func (s *Sandbox) judgeExecs(p *policy.Policy, hidden bool) error {
	needed := hidden || s.Plan.Hidden || p.Restricts(policy.Exec) || s.net.JudgesExecs()
	if s.Plan.LSM || !needed {
		return nil
	}
	if err := s.net.JudgeExecs(p); err != nil {
		return fmt.Errorf("give the kernel the rules for programs: %w", err)
	}
	return nil
}

var unjudged = policy.Guard("exec", "The kernel was too busy to judge this program, so it did not run. Try again.")

// killedExec describes a process that the kernel killed before its program's first instruction.
func (s *Sandbox) killedExec(e bpf.Event) audit.Facts {
	d := unjudged
	if e.Killed() == bpf.KillRefused {
		d = explain(e, s.policy().File(policy.Exec, e.Path))
	}
	facts := audit.Decided(audit.Exec, "exec", e.Path, d)
	facts.Detail = "killed before it ran"
	return facts
}

func (s *Sandbox) execution(e bpf.Event) audit.Facts {
	data := strings.TrimSuffix(e.Data, "\x00")
	if e.DataCut { // the last word may be the start of a secret, too short to be recognised
		data = data[:strings.LastIndexAny(data, "\x00 ")+1] + "…"
	}
	d := s.policy().File(policy.Exec, e.Exe)
	if d.Waived {
		d = policy.Decision{Allowed: true, Rule: &policy.Rule{Name: "--audit-only"}} // the engine has reported the rule
	} else if !d.Allowed { // a file in memory, or a rule that has changed since
		d = policy.Decision{Allowed: true, Rule: &policy.Rule{Name: "agentd:landlock"}}
	}
	facts := audit.Decided(audit.Exec, "exec", e.Exe, d)
	facts.Detail = quote(secret.MaskArgs(strings.Split(data, "\x00")))
	return facts
}
