package audit

import "maps"

// Class is what events are counted by.
type Class struct {
	Kind    Kind
	Verdict Verdict
}

// Totals counts what has happened since the log was opened.
type Totals struct {
	// Events sums the counts of the events that were added, written or not, but for those of [Lost].
	Events map[Class]uint64
	// Lost is the number of events that are not in the log, wherever they were dropped.
	Lost uint64
}

func (t *Totals) count(e *Event) {
	if e.isLoss() {
		t.Lost += e.Count
	} else {
		t.Events[Class{e.Kind, e.Verdict}] += e.Count
	}
}

// drop counts an event that will not be written. One that stands for lost events is counted already.
func (t *Totals) drop(e *Event) {
	if !e.isLoss() {
		t.Lost += e.Count
	}
}

// Lost returns [Totals.Lost] alone.
func (l *Log) Lost() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.totals.Lost
}

// Totals returns the counts so far.
func (l *Log) Totals() Totals {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Totals{maps.Clone(l.totals.Events), l.totals.Lost}
}
