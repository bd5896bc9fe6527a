package explain

import (
	"slices"

	"github.com/agentd/agentd/internal/audit"
)

const (
	// MaxDropped bounds the names of variables that are kept.
	MaxDropped = 40
	maxTold    = 256
)

// quietLedger keeps what programs usually do without: quiet denials, and dropped variables. A model is told of each
// once, after a call that has failed, since most failures have another cause.
type quietLedger struct {
	// inCall has the denials since the last call of a hook.
	all, inCall Snapshot
	told        []attempt
	// The first droppedTold of dropped have been told.
	dropped     []string
	droppedTold int
}

func (q *quietLedger) deny(c denialKey, t target) {
	q.all.add(c, t)
	if !slices.Contains(q.told, probeOf(c, t)) {
		q.inCall.add(c, t)
	}
}

// probeOf returns what is told only once. Where no rule names the targets, as with Python's caches, all count as one.
func probeOf(c denialKey, t target) attempt {
	if c.role == "" && c.kind == audit.File {
		return attempt{kind: c.kind, op: c.op}
	}
	return attempt{c.kind, c.op, t.name}
}

func (q *quietLedger) drop(names []string) {
	for _, name := range names {
		if len(q.dropped) < MaxDropped && !slices.Contains(q.dropped, name) {
			q.dropped = append(q.dropped, name)
		}
	}
}

func (q *quietLedger) untold() (denials []*group, dropped []string) {
	return q.inCall.clone().groups, slices.Clone(q.dropped[q.droppedTold:])
}

func (q *quietLedger) endCall(told bool) {
	if told {
		q.droppedTold = len(q.dropped)
		for _, g := range q.inCall.groups {
			for _, t := range g.targets {
				probe := probeOf(g.denialKey, t)
				*moveToEnd(&q.told, maxTold, func(old attempt) bool { return old == probe }) = probe
			}
		}
	}
	q.inCall = Snapshot{}
}
