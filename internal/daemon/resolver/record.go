package resolver

import (
	"fmt"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// recordAnswer records an allowed lookup with what the sandbox is told, if the policy asks for that.
func (x *pendingReply) recordAnswer() {
	const maxAnswers = 32
	p := x.policy.Load()
	if !p.Audits(policy.Lookup) {
		return
	}
	q := x.lookup.question
	d := p.Lookup(q.name)
	if d.Waived { // it has been recorded as such
		return
	}
	if !d.Allowed { // by a rule that has gone since
		d = policy.Decision{Allowed: true, Rule: policy.Unmatched(policy.NetworkAllow, "").Rule}
	}
	var answers []string
	for _, rr := range x.reply.Answer {
		if _, isAlias := rr.(*dns.CNAME); isAlias || isAddress(rr) {
			answers = append(answers, dns.Field(rr, 1))
		}
	}
	facts := audit.Decided(audit.DNS, "lookup", q.name, d)
	facts.Detail = strings.Join(answers[:min(len(answers), maxAnswers)], " ")
	if !slices.ContainsFunc(x.reply.Answer, isAddress) {
		facts.Reason = fmt.Sprintf("The query for %s was answered with %s, and no address.",
			dns.Type(q.qtype), dns.RcodeToString[x.reply.Rcode])
	}
	x.recordLookup(facts)
}
