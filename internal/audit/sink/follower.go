package sink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
)

const (
	maxBatchRecords = 512
	maxBatchBytes   = 512 << 10
	// roundTime is how often a busy sink has its records confirmed, and saves its cursor.
	roundTime = 2 * time.Second
	minPause  = 250 * time.Millisecond
	maxPause  = 30 * time.Second
)

// history is what outlasts a reload.
type history struct {
	position, sent, failures, dropped atomic.Uint64
	failing                           atomic.Bool

	outage bool // the log says that the sink is down
	// news says that there were records of something other than sinks since the last recovery.
	// Without it a flapping receiver would for ever be sent the events of its own flapping.
	news bool
	gap  uint64 // the end of the last gap that was noted
}

// gaps sums up the records that one batch has missed. Retention leaves a gap before each denial that it keeps.
type gaps struct{ first, last, count uint64 }

// follower takes one sink through the log.
type follower struct {
	spec
	*history
	log  *store.Log
	note func(audit.Event)
	file string

	done, saved cursor
	unchecked   bool // done came from the file, and is yet to be compared with the log
	unsaved     bool // saving has failed, and that was said
	drained     bool // the last round read on after it was told to stop
	pause       time.Duration
	answer      string // the receiver's last complaint

	next        uint64 // the seq to read
	batch       []record
	batchBytes  int
	missed      gaps
	newest      record // the last that this round has read, whether or not it passed the filter
	unconfirmed int
}

func (f *follower) event(op, reason string) {
	facts := audit.Facts{Kind: audit.Daemon, Op: op, Verdict: audit.Info, Target: f.name, Reason: reason}
	f.note(audit.Event{Facts: facts})
}

func (f *follower) resume() {
	var err error
	f.done, err = loadCursor(f.file)
	f.saved, f.unchecked = f.done, f.done.Seq > 0
	f.position.Store(f.done.Seq)
	if err != nil {
		f.rewind(fmt.Sprintf("The sink's cursor cannot be read (%v)", err))
	} else if end := f.log.Seq(); f.done.Seq > end {
		f.rewind(fmt.Sprintf("The sink was sent record %d, but the log ends at %d", f.done.Seq, end))
	}
}

func (f *follower) rewind(why string) {
	f.event(opRewind, why+", so the log is sent again from its oldest record.")
	f.done, f.unchecked = cursor{}, false
	f.position.Store(0)
}

// run sends until stop ends, and then what is left until ctx does.
func (f *follower) run(ctx, stop context.Context) {
	defer f.out.close()
	for ctx.Err() == nil {
		err := f.round(ctx, stop)
		f.save()
		switch {
		case errors.Is(err, errRewound):
		case stop.Err() != nil && (err != nil || f.drained):
			return
		case err != nil:
			f.out.close()
			select {
			case <-time.After(f.failed(err)):
			case <-stop.Done():
				return
			}
		}
	}
}

var errRewound = errors.New("the cursor was moved back")

// round waits for a record, sends what comes within roundTime, and has that confirmed.
func (f *follower) round(ctx, stop context.Context) error {
	f.batch, f.batchBytes = nil, 0
	f.next, f.unconfirmed = f.done.Seq+1, 0
	f.newest = record{}
	if err := f.read(ctx, stop, true); err != nil {
		return err
	}
	f.drained = stop.Err() != nil
	if f.drained {
		// Half of the time is kept for confirm, or a long backlog would be sent for nothing.
		until, cancel := context.WithTimeout(ctx, drainTime/2)
		defer cancel()
		if err := f.read(ctx, until, false); err != nil {
			return err
		}
	}
	if err := f.flush(ctx); err != nil || f.unconfirmed == 0 {
		return err
	}
	if err := f.out.confirm(ctx); err != nil {
		return err
	}
	f.delivered(f.newest.cursor(), f.unconfirmed)
	return nil
}

// read takes records until its time is up, which is no error and does not interrupt a send.
func (f *follower) read(ctx, until context.Context, follow bool) error {
	until, enough := context.WithCancel(until)
	defer enough()
	start := sync.OnceFunc(func() { time.AfterFunc(roundTime, enough) })
	var failure error
	var idle func() error
	if follow {
		idle = func() error {
			failure = f.flush(ctx)
			return failure
		}
	}
	all := audit.Filter{Viewer: audit.ViewAll()}
	err := f.log.EachEvent(until, f.log.After(f.next-1), all, func(e *audit.Event, line []byte) error {
		if e.Seq >= f.next {
			start()
			failure = f.take(ctx, e, line)
		}
		return failure
	}, idle)
	if failure == nil && errors.Is(err, until.Err()) {
		return nil
	}
	return cmp.Or(failure, err)
}

func (f *follower) take(ctx context.Context, e *audit.Event, line []byte) error {
	if err := f.check(e); err != nil {
		return err
	}
	f.newest = record{Event: *e, line: bytes.Clone(line)}
	f.next = e.Seq + 1
	if !f.filter.passes(e) {
		return nil
	}
	f.batch = append(f.batch, f.newest)
	f.batchBytes += len(line)
	if len(f.batch) < maxBatchRecords && f.batchBytes < maxBatchBytes {
		return nil
	}
	return f.flush(ctx)
}

// check notices a record that does not follow from the one before.
func (f *follower) check(e *audit.Event) error {
	if f.unchecked && e.Seq == f.next && e.Prev != f.done.Digest {
		f.rewind(fmt.Sprintf("The log's record %d is not the one that the sink was sent", f.done.Seq))
		return errRewound
	}
	f.unchecked = false
	if f.done == (cursor{}) {
		// A new sink starts wherever the log does. What leaves the log from now on is a gap.
		f.done = cursor{cursorFormat, e.Seq - 1, e.Prev}
		f.position.Store(f.done.Seq)
		f.gap = f.log.WholeFrom()
		return nil
	}
	// Seqs that were given up after a crash leave the chain whole, and are no gap.
	if from := max(f.next, f.gap); e.Seq > from && e.Prev != f.lastRead() {
		f.gap = e.Seq
		f.dropped.Add(e.Seq - from)
		f.missed = gaps{cmp.Or(f.missed.first, from), e.Seq - 1, f.missed.count + e.Seq - from}
	}
	return nil
}

func (f *follower) noteGaps() {
	switch m := f.missed; m.count {
	case 0:
	case m.last - m.first + 1:
		f.event(opGap, fmt.Sprintf("Records %d to %d left the log before the sink had them.", m.first, m.last))
	default:
		f.event(opGap, fmt.Sprintf("Of records %d to %d, %d left the log before the sink had them.",
			m.first, m.last, m.count))
	}
	f.missed = gaps{}
}

// lastRead returns the digest of the record before next.
func (f *follower) lastRead() string {
	if f.newest.line != nil {
		return f.newest.digest()
	}
	return f.done.Digest
}

func (f *follower) flush(ctx context.Context) error {
	f.noteGaps()
	if err := f.sendBatch(ctx); err != nil {
		return err
	}
	// The cursor passes what the filter has left out only once all before it is delivered. That is no sign of life
	// from the receiver.
	if f.unconfirmed == 0 && f.newest.Seq > f.done.Seq {
		f.done = f.newest.cursor()
		f.position.Store(f.done.Seq)
	}
	return nil
}

func (f *follower) sendBatch(ctx context.Context) error {
	batch := f.batch
	f.batch, f.batchBytes = nil, 0
	if len(batch) == 0 {
		return nil
	}
	f.news = f.news || slices.ContainsFunc(batch, record.isNews)
	r, err := f.out.send(ctx, batch)
	if done := batch[:r.done]; len(done) > 0 {
		f.dropped.Add(uint64(r.refused))
		if r.answer != "" && r.answer != f.answer {
			f.answer = r.answer
			slog.Warn("a sink's receiver complains", "sink", f.name, "refused", r.refused, "answer", r.answer)
		}
		// A refusal of nothing but the sinks' own events is not noted: that note could be refused too, for ever.
		if r.refused > 0 && slices.ContainsFunc(done, record.isNews) {
			f.event(opRefused, fmt.Sprintf("The receiver refused %d of records %d to %d for good.",
				r.refused, done[0].Seq, done[r.done-1].Seq))
		}
		f.delivered(done[r.done-1].cursor(), r.done-r.refused)
	}
	f.unconfirmed += len(batch) - r.done
	return err
}

func (f *follower) delivered(to cursor, count int) {
	f.done, f.pause = to, 0
	f.sent.Add(uint64(count))
	f.failing.Store(false)
	if f.outage {
		f.outage, f.news = false, false
		slog.Info("a sink works again", "sink", f.name)
		f.event(opUp, "The sink takes records again.")
	}
	f.position.Store(to.Seq)
}

// failed records a failure, and returns how long to wait.
func (f *follower) failed(err error) time.Duration {
	f.failures.Add(1)
	f.failing.Store(true)
	held, _ := errors.AsType[holdOff](err)
	if !f.outage && f.news {
		f.outage = true
		slog.Warn("a sink is down; its records wait in the log",
			"sink", f.name, "error", err, "answer", held.answer)
		f.event(opDown, fmt.Sprintf("Records from %d on wait in the log: %v.", f.done.Seq+1, err))
	}
	f.pause = min(max(2*f.pause, minPause), maxPause)
	// The jitter is on top of what a receiver asked for, since it asks the same of a whole fleet.
	return max(f.pause/2, held.pause) + rand.N(f.pause/2)
}

// save may fail, as on a full disk. Sending goes on, and a restart would repeat more.
func (f *follower) save() {
	if f.done == f.saved || f.done == (cursor{}) {
		return
	}
	err := f.done.save(f.file)
	if err == nil {
		f.saved = f.done
	} else if !f.unsaved {
		slog.Warn("cannot save a sink's cursor; a restart will send records again", "sink", f.name, "error", err)
	}
	f.unsaved = err != nil
}
