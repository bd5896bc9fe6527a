package sandbox

import (
	"slices"
	"sync"

	distil "github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
)

const (
	maxGroups      = 32
	maxGroupTarget = 512
)

// tally sums up a sandbox's events for the person who ran it, and for the agent in it.
type tally struct {
	mu     sync.Mutex
	sum    api.Summary
	ledger distil.Ledger
}

func (t *tally) count(e *audit.Event) {
	t.mu.Lock()
	t.ledger.Add(e)
	t.mu.Unlock()
	if e.Kind == audit.Limit || e.Kind == audit.Lifecycle && e.Op == "pause" { // only the broker's has a reason
		t.note(e.Reason)
	}
	if e.Verdict != audit.Deny || e.Quiet {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.Kind == audit.Limit {
		t.sum.TimedOut = t.sum.TimedOut || e.Op == timeLimit
		return
	}
	count := max(e.Count, 1)
	t.sum.Denials += count
	target := text.UTF8(text.Clip(secret.Mask(e.Target), maxGroupTarget))
	for i := range t.sum.First {
		if d := &t.sum.First[i]; d.Target == target && d.Op == e.Op && d.Kind == e.Kind {
			d.Count += count
			return
		}
	}
	if len(t.sum.First) < maxGroups {
		t.sum.First = append(t.sum.First, api.Denial{Kind: e.Kind, Op: e.Op, Target: target, Rule: e.Rule, Reason: e.Reason, Count: count})
	}
}

func (t *tally) note(sentence string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if sentence != "" && !slices.Contains(t.sum.Notes, sentence) {
		t.sum.Notes = append(t.sum.Notes, sentence)
	}
}

func (t *tally) summary() api.Summary {
	t.mu.Lock()
	defer t.mu.Unlock()
	sum := t.sum
	sum.First, sum.Notes = append([]api.Denial{}, sum.First...), append([]string{}, sum.Notes...)
	return sum
}

func (t *tally) all() distil.Snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ledger.All()
}

// takeFresh returns what no hook has been handed yet, and passes the event that marks it as told to
// record. The two are one step, so that each denial is told once.
func (t *tally) takeFresh(told audit.Event, record func(audit.Event)) distil.Snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	fresh := t.ledger.Fresh()
	if !fresh.Empty() {
		t.ledger.Add(&told)
		record(told)
	}
	return fresh
}
