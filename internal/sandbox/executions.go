package sandbox

import (
	"strings"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/secret"
	"github.com/agentd/agentd/policy"
)

func (s *Sandbox) execution(e bpf.Event) audit.Facts {
	data := strings.TrimSuffix(e.Data, "\x00")
	if e.DataCut { // the last word may be the start of a secret, too short to be recognised
		data = data[:strings.LastIndexAny(data, "\x00 ")+1] + "…"
	}
	d := s.policy().File(policy.Exec, e.Exe)
	if d.Waived {
		d = policy.Decision{Allowed: true, Rule: &policy.Rule{Name: "--audit-only"}} // the engine has reported the rule
	} else if !d.Allowed { // a file in memory, or a name that changed under the broker
		d = policy.Decision{Allowed: true, Rule: &policy.Rule{Name: "agentd:landlock"}}
	}
	facts := audit.Decided(audit.Exec, "exec", e.Exe, d)
	facts.Detail = quote(secret.MaskArgs(strings.Split(data, "\x00")))
	return facts
}
