package store

import (
	"maps"

	"github.com/agentd/agentd/internal/audit"
)

// Class is what events are counted by.
type Class struct {
	Kind    audit.Kind
	Verdict audit.Verdict
}

// Totals counts what has happened since the log was opened.
type Totals struct {
	// Events sums the counts of the events that were added, written or not, but for those of [audit.Lost].
	Events map[Class]uint64
	// Lost is the number of events that are not in the log, wherever they were dropped.
	Lost uint64
}

// countDropped counts an event that will not be written. One that stands for lost events is counted already.
func (l *Log) countDropped(e *audit.Event) {
	if !e.IsLoss() {
		l.countLost(e)
	}
}

func (l *Log) countLost(e *audit.Event) {
	l.totals.Lost += e.Count
	l.lostOf[e.Sandbox.ID] += e.Count
}

// LostOf returns how many of a sandbox's events were lost since the log was opened: those that the log could
// not keep, and those of each [audit.Lost] event that was added with that sandbox. The empty id gives the loss that
// belongs to no known sandbox.
func (l *Log) LostOf(sandboxID string) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lostOf[sandboxID]
}

// Forget frees what [Log.LostOf] keeps for a sandbox that has ended.
func (l *Log) Forget(sandboxID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.lostOf, sandboxID)
}

// Totals returns the counts so far.
func (l *Log) Totals() Totals {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Totals{maps.Clone(l.totals.Events), l.totals.Lost}
}
