package store

import (
	"hash/maphash"
	"slices"
	"unsafe"

	"github.com/agentd/agentd/internal/audit"
)

const (
	batchLength = 2048
	// maxQueued is nearly a second of 100,000 events a second.
	maxQueued = 48 << 20
	maxSpare  = 4
	// A sandbox that holds less is not the one that floods, whatever its user's others do.
	quietSize = 4 << 10
)

// queue holds the events that wait for the writer.
type queue struct {
	batches []*batch
	spare   []*batch
	size    int // with the batches that the writer has taken and not released
	held    map[holder]int
	dropped losses
}

// holder is a sandbox, or with no id all those of a user.
type holder struct {
	id  string
	uid uint32
}

// batch is a run of events, within which identical ones fold.
type batch struct {
	events []audit.Event
	index  map[uint64]int // by hash
	held   map[holder]int // by sandbox
}

var seed = maphash.MakeSeed()

// hashOf covers the facts that tell most events apart.
func hashOf(f *audit.Facts) uint64 {
	h := uint64(f.Process.PID)
	for _, s := range [...]string{f.Sandbox.ID, f.Op, f.Target, f.Detail, f.Rule} {
		h = h*31 + maphash.String(seed, s)
	}
	return h
}

// shares returns how many times the queue's free room a sandbox, and its user, may hold for an event to join.
// So one alone gets most of the queue, and however many flood it, some is left for the others. A sandbox's
// flood of allowed operations leaves room for its denials, and one of denials for its end.
func shares(v audit.Verdict) (sandbox, user int) {
	switch v {
	case audit.Allow:
		return 2, 4
	case audit.Info:
		return 7, 15
	default:
		return 3, 7
	}
}

// add reports whether there was room. If not, the event is counted.
func (q *queue) add(e *audit.Event, hash uint64) bool {
	var b *batch
	if n := len(q.batches); n > 0 {
		b = q.batches[n-1]
		if i, ok := b.index[hash]; ok && b.events[i].Facts == e.Facts {
			b.events[i].Count += e.Count
			return true
		}
	}
	sandbox := holder{e.Sandbox.ID, e.Sandbox.UID}
	if !q.admits(sandbox, e.Verdict) {
		q.dropped.add(e.Sandbox, e.Count)
		return false
	}
	if b == nil || len(b.events) == batchLength {
		b = q.newBatch()
		q.batches = append(q.batches, b)
	}
	size := int(unsafe.Sizeof(*e)) + e.TextSize()
	b.index[hash] = len(b.events)
	b.events = append(b.events, *e)
	b.held[sandbox] += size
	q.charge(sandbox, size)
	return true
}

// newBatch returns an empty batch. It has its full size at once only in a flood, when another is full already.
func (q *queue) newBatch() *batch {
	if n := len(q.spare); n > 0 {
		b := q.spare[n-1]
		q.spare = slices.Delete(q.spare, n-1, n)
		return b
	}
	size := min(len(q.batches), 1) * batchLength
	return &batch{index: make(map[uint64]int, size), held: map[holder]int{}, events: make([]audit.Event, 0, size)}
}

func (q *queue) admits(sandbox holder, v audit.Verdict) bool {
	free := maxQueued - q.size
	switch {
	case free > q.size: // no share can be used up yet
		return true
	case sandbox.id == "", q.held[sandbox] < quietSize:
		return free > 0
	}
	sandboxShare, userShare := shares(v)
	return q.held[sandbox] < sandboxShare*free && q.held[holder{uid: sandbox.uid}] < userShare*free
}

// charge adds to what a sandbox holds, or takes from it. The daemon's own events are nobody's.
func (q *queue) charge(sandbox holder, size int) {
	q.size += size
	if sandbox.id == "" {
		return
	}
	if q.held == nil {
		q.held = map[holder]int{}
	}
	for _, h := range [...]holder{sandbox, {uid: sandbox.uid}} {
		q.held[h] += size
		if size < 0 && q.held[h] == 0 {
			delete(q.held, h)
		}
	}
}

func (q *queue) take() (batches []*batch) {
	batches, q.batches = q.batches, nil
	return batches
}

func (q *queue) release(b *batch) {
	for sandbox, size := range b.held {
		q.charge(sandbox, -size)
	}
	if len(q.spare) < maxSpare {
		clear(b.events)
		clear(b.index)
		clear(b.held)
		b.events = b.events[:0]
		q.spare = append(q.spare, b)
	}
}

// inOrder sorts by time, since the kernel's events and the brokers' arrive in runs.
func (b *batch) inOrder() []*audit.Event {
	events := make([]*audit.Event, len(b.events))
	for i := range events {
		events[i] = &b.events[i]
	}
	slices.SortStableFunc(events, func(a, b *audit.Event) int { return a.Time.Compare(b.Time) })
	return events
}
