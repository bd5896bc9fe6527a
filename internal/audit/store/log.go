// Package store keeps the audit log on disk: one JSON object a line, each chained to the one before.
package store

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

const (
	// Identical events within one window become one record.
	foldWindow = 100 * time.Millisecond
	// retryDelay is how soon a log that could not be written is tried again.
	retryDelay = time.Second
	// stallTime is how long a write may take before nobody waits for it any more.
	stallTime = 5 * time.Second
	// restTime is how long after a burst its memory is given back, and closed files are packed. During one,
	// packing would take the processor from the work that raises the events.
	restTime = 2 * time.Second
	// packPause is left between packing two files, and packRetry after one that failed.
	packPause, packRetry = 100 * time.Millisecond, time.Minute
)

// Log appends events to the files of one folder. One goroutine, the writer, does all the writing,
// and holds no lock meanwhile: a disk that stalls holds up nothing else.
type Log struct {
	dir    string
	wake   chan struct{}
	closed chan struct{} // once the writer has set failed
	failed error
	// verifying lets one check run at a time, since any user may ask for one.
	verifying chan struct{}

	mu        sync.Mutex
	queue     queue
	window    *time.Timer
	totals    Totals
	lostOf    map[string]uint64 // by sandbox id
	retention Retention
	closing   bool
	// asked counts the calls of Flush, and served those that the writer has finished with.
	asked, served uint64
	busySince     time.Time     // of the write under way, if any
	progress      chan struct{} // closed and replaced when served grows
	// What readers may see.
	segments []segment
	last     audit.Anchor
	grown    chan struct{} // closed and replaced at each write
}

// Open continues the log in dir, or starts one. It needs no free space.
func Open(dir string) (*Log, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	l := &Log{
		dir: dir, totals: Totals{Events: map[Class]uint64{}}, lostOf: map[string]uint64{},
		wake: make(chan struct{}, 1), verifying: make(chan struct{}, 1),
		closed: make(chan struct{}), progress: make(chan struct{}), grown: make(chan struct{}),
	}
	s := &store{dir: dir, publish: l.publish, ledger: ledger{}}
	s.host, _ = os.Hostname()
	if err := s.resume(); err != nil {
		return nil, fmt.Errorf("continue the audit log: %w", err)
	}
	l.window = time.AfterFunc(foldWindow, l.wakeWriter)
	go l.write(s)
	return l, nil
}

// Add records an event, and never waits for the disk. Its time defaults to now and its count to 1.
func (l *Log) Add(e audit.Event) {
	e.Count = max(e.Count, 1)
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	key := hashOf(&e.Facts)
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.IsLoss() {
		l.countLost(&e)
	} else {
		l.totals.Events[Class{e.Kind, e.Verdict}] += e.Count
	}
	if len(l.queue.batches) == 0 {
		l.window.Reset(foldWindow)
	}
	if !l.queue.add(&e, key) {
		l.countDropped(&e)
	}
	if len(l.queue.batches) > 1 {
		l.wakeWriter()
	}
}

func (l *Log) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Flush returns when the events added so far are written or counted as lost, or else when the disk
// has stalled. Then they stay queued.
func (l *Log) Flush() {
	l.mu.Lock()
	l.asked++
	turn := l.asked
	l.mu.Unlock()
	l.wakeWriter()
	for {
		l.mu.Lock()
		done := l.served >= turn
		progress, timeLeft := l.progress, l.untilStalled()
		l.mu.Unlock()
		if done || timeLeft <= 0 {
			return
		}
		select {
		case <-progress:
		case <-time.After(timeLeft):
		case <-l.closed:
			return
		}
	}
}

// untilStalled returns how much longer the write under way may take. l.mu is held.
func (l *Log) untilStalled() time.Duration {
	if l.busySince.IsZero() {
		return stallTime
	}
	return stallTime - time.Since(l.busySince)
}

// Close writes what is queued and closes the log.
func (l *Log) Close() error {
	l.Flush()
	l.mu.Lock()
	l.closing = true
	l.mu.Unlock()
	l.wakeWriter()
	select {
	case <-l.closed:
		return l.failed
	case <-time.After(2 * stallTime):
		return errors.New("the audit log's disk does not answer; its last events may be missing")
	}
}

func (l *Log) publish(segments []segment, last audit.Anchor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.last = slices.Clone(segments), last
	close(l.grown)
	l.grown = make(chan struct{})
}
