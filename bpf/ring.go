package bpf

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// Events reads the ring buffer.
type Events struct {
	losses *lossCounts
	ring   *ringbuf.Reader
	hurry  chan struct{} // cuts a pause short
	done   chan struct{}

	mu sync.Mutex
	// nextSync is shared by the calls of Sync that the reader has not yet taken up. Closing it ends them.
	nextSync chan struct{}
}

// Follow calls handle for each event in turn, and lost with the number of a sandbox's events that did not fit.
// Neither may wait for anything that a sandbox can hold up. The cgroup is [NoCgroup] if it is not known.
func (k *Kernel) Follow(handle func(Event), lost func(cgroup, count uint64)) (*Events, error) {
	ring, err := ringbuf.NewReader(k.maps.Events)
	if err != nil {
		return nil, err
	}
	losses := &lossCounts{maps: &k.maps, tell: lost}
	e := &Events{losses: losses, ring: ring, hurry: make(chan struct{}, 1), done: make(chan struct{})}
	go e.read(handle)
	return e, nil
}

func (e *Events) read(handle func(Event)) {
	defer close(e.done)
	var record ringbuf.Record
	var boot time.Time
	var pace pacer
	var synced chan struct{} // of the calls of Sync that are being served
	var unread int           // the bytes to read before they may return
	wasFull := true          // so events may have been lost
	for {
		if synced == nil {
			synced, unread = e.takeSync(), math.MaxInt
		}
		err := e.ring.ReadInto(&record)
		flushed := errors.Is(err, ringbuf.ErrFlushed)
		if err != nil && !flushed {
			return
		}
		if !flushed {
			if boot.IsZero() {
				up := readClock(unix.CLOCK_BOOTTIME)
				boot = time.Now().Add(-up)
			}
			if event := decode(record.RawSample, boot); event.Cgroup != probeSandbox || event.IsUnconfined() {
				handle(event)
			}
			const header = 8 // which is also what a record is padded to
			unread = min(unread-header-(len(record.RawSample)+header-1)/header*header, record.Remaining)
			wasFull = wasFull || record.Remaining > e.ring.BufferSize()/2
		}
		syncDone := synced != nil && (flushed || unread <= 0)
		if syncDone || flushed || record.Remaining == 0 {
			if syncDone || wasFull {
				e.losses.report()
			}
			wasFull = false
			boot = time.Time{} // the clock may be set, so ask again after a pause
		}
		if syncDone {
			close(synced)
			synced = nil
		} else if !flushed && record.Remaining == 0 {
			pace.caughtUp(e.hurry)
		}
	}
}

// takeSync returns the channel of the waiting calls of Sync, or nil if there are none.
func (e *Events) takeSync() chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	synced := e.nextSync
	e.nextSync = nil
	if synced != nil {
		_ = e.ring.Flush() // so that the next read does not wait; if the ring is closed, that fails too
	}
	return synced
}

// pacer lets events gather in a flood. The kernel wakes a reader that has caught up for each one,
// which costs the sandbox and the daemon more than the event does.
type pacer struct {
	last   time.Time
	streak int
}

func (p *pacer) caughtUp(hurry <-chan struct{}) {
	const gap, flood, pause = 4 * time.Millisecond, 16, 8 * time.Millisecond
	p.streak++
	if time.Since(p.last) > gap {
		p.streak = 0
	} else if p.streak >= flood {
		select {
		case <-time.After(pause):
		case <-hurry:
		}
	}
	p.last = time.Now()
}

// Sync returns when everything that happened before the call has been handled. It does not wait for
// what comes after, which in a flood has no end.
func (e *Events) Sync() {
	e.mu.Lock()
	if e.nextSync == nil {
		e.nextSync = make(chan struct{})
	}
	synced := e.nextSync
	e.mu.Unlock()
	select {
	case e.hurry <- struct{}{}:
	default:
	}
	if e.ring.Flush() == nil {
		select {
		case <-synced:
		case <-e.done:
		}
	}
}

// Forget frees the counts of a sandbox that has been removed.
func (e *Events) Forget(cgroup uint64) {
	e.losses.mu.Lock()
	defer e.losses.mu.Unlock()
	e.losses.erase(cgroup)
}

// Close stops reading. Later events wait in the kernel for the next reader.
func (e *Events) Close() error {
	err := e.ring.Close()
	<-e.done
	return err
}

func readClock(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now) // the clocks that the programs use always exist
	return time.Duration(now.Nano())
}
