package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
)

// outcome is what has become of a request since its denials.
type outcome struct{ sentence, advice string }

// outcomeOf takes the op of an event that settles requests.
func outcomeOf(op, id string) outcome {
	switch op {
	case audit.OpApprove, audit.OpGrant:
		return outcome{"A person has allowed it since, which settles request " + id + ".",
			"A retry works, for as long as they have allowed it."}
	case audit.OpReject:
		return outcome{audit.Request{ID: id, State: audit.Rejected}.Sentence(),
			"No change is suggested, since a person has decided against it."}
	}
	return outcome{"The rules have changed since, and request " + id + " no longer waits.",
		"A retry is judged by the new rules."}
}

// settle notes the requests that an event has settled.
func (l *Ledger) settle(e *audit.Event) {
	defer l.tellAgain(e)
	for _, g := range slices.Concat(l.all.groups, l.fresh.groups) {
		own := slices.Contains(e.Settles, g.request.ID)
		if own && e.Op == audit.OpReject { // a rejection takes the place of the requests that it covers
			g.rejection = e.Target
		}
		if own || slices.Contains(e.Settles, g.rejection) {
			g.outcome = outcomeOf(e.Op, cmp.Or(g.rejection, g.request.ID))
		}
	}
}

// tellAgain has a hook pass on the answer to a request that the model knows as waiting.
func (l *Ledger) tellAgain(e *audit.Event) {
	for _, g := range l.all.groups {
		isFresh := func(fresh *group) bool { return fresh.denialKey == g.denialKey }
		if slices.Contains(e.Settles, g.request.ID) && !slices.ContainsFunc(l.fresh.groups, isFresh) {
			last := shown(clean(g.targets[len(g.targets)-1].name))
			l.fresh.note(g.op + " " + last + " was refused. " + g.outcome.sentence + " " + g.outcome.advice)
		}
	}
}

// why returns a group's reason, with what is known of its request by now.
func (g *group) why() string {
	return strings.TrimSpace(g.reason + " " + cmp.Or(g.outcome.sentence, g.request.Sentence()))
}
