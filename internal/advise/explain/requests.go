package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/wording"
)

// cutRequest parts a reason from the sentence about its request, if it ends in one.
func cutRequest(reason string) (rest, id string) {
	const before = " request "
	at := strings.LastIndex(reason, before)
	if at < 0 {
		return reason, ""
	}
	id = reason[at+len(before):]
	id = id[:max(strings.IndexAny(id, ", "), 0)]
	for _, sentence := range []string{wording.Waiting(id, false), wording.Waiting(id, true), wording.Rejected(id)} {
		if rest, ok := strings.CutSuffix(reason, sentence[1:]); ok {
			return strings.TrimSpace(rest), id
		}
	}
	return reason, ""
}

// outcome is what has become of a request since its denials.
type outcome struct{ sentence, advice string }

// outcomeOf takes the op of an event that settles requests.
func outcomeOf(op, id string) outcome {
	switch op {
	case "approve", "grant":
		return outcome{" A person has allowed it since, which settles request " + id + ".", "A retry works, for as long as they have allowed it."}
	case "reject":
		return outcome{wording.Rejected(id), "No change is suggested, since a person has decided against it."}
	}
	return outcome{" The rules have changed since, and request " + id + " no longer waits.", "A retry is judged by the new rules."}
}

// settle notes the requests that an event names as settled.
func (l *Ledger) settle(e *audit.Event) {
	ids := strings.Fields(e.Detail)
	for _, g := range slices.Concat(l.all.groups, l.fresh.groups) {
		if slices.Contains(ids, g.request) {
			if e.Op == "reject" { // which takes the place of the requests that it covers
				g.rejection = e.Target
			}
		} else if !slices.Contains(ids, g.rejection) {
			continue
		}
		g.outcome = outcomeOf(e.Op, cmp.Or(g.rejection, g.request))
	}
}

// why returns a group's reason, as it stands now.
func (g *group) why() string {
	if g.outcome.sentence == "" {
		return g.reason
	}
	rest, _ := cutRequest(g.reason)
	return strings.TrimSpace(rest + g.outcome.sentence)
}
