package events

import (
	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/policy"
)

// othersTerminal describes an open of a terminal that is not the sandbox's own. One that the policy names is no news.
func othersTerminal(e bpf.Event, p *policy.Policy) (facts audit.Facts, refused bool) {
	op := policy.Read
	if e.Op == bpf.OpWrite {
		op = policy.Write
	}
	d := p.Terminal(op, e.Terminal())
	if !e.Allowed && d.Allowed { // the rules have changed since
		d = policy.OthersTerminal
	}
	return verdict.File(op, e.Terminal(), "", d), !e.Allowed || d.Waived
}
