package broker

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/proc"
	"github.com/agentd/agentd/seccomp"
)

const (
	watchInterval = 20 * time.Millisecond
	// errRestart is the kernel's ERESTARTSYS: restart the call or fail it with EINTR, as the signal's
	// handler asks. It is understood only if a signal is pending for that very thread.
	errRestart = unix.Errno(512)
)

// watchdog makes blocking calls interruptible. A caller whose trap has been received ignores all
// but fatal signals, so the watchdog looks for those on its behalf, and interrupts its worker.
type watchdog struct {
	parked atomic.Bool
	wake   chan struct{}

	mu      sync.Mutex
	workers map[*worker]uint64 // with the trap that each had at the last look
}

func (d *watchdog) start() {
	d.wake, d.workers = make(chan struct{}, 1), map[*worker]uint64{}
	go func() {
		for {
			time.Sleep(watchInterval)
			// Park first and look after, so that a call that begins between the two is not missed.
			if d.parked.Store(true); !d.look() {
				<-d.wake
			}
			d.parked.Store(false)
		}
	}()
}

func (d *watchdog) add(w *worker) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.workers[w] = 0
}

func (d *watchdog) remove(w *worker) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.workers, w)
}

// look interrupts the calls that should end, and reports whether any call is under way.
func (d *watchdog) look() (active bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for w, last := range d.workers {
		w.mu.Lock()
		if t := w.busy; t != nil {
			active, d.workers[w] = true, t.ID()
			if t.ID() == last {
				if errno := w.interruption(t); errno != 0 {
					w.interrupted = errno
					w.interrupt()
				}
			}
		}
		w.mu.Unlock()
	}
	return active
}

// interruption returns what a blocked call should fail with, or 0 if it should go on.
func (w *worker) interruption(t *seccomp.Trap) unix.Errno {
	status, err := proc.ReadStatus(int(t.Thread))
	if err != nil || !w.listener.Waiting(t.ID()) {
		return unix.EINTR
	}
	wanted := ^status.Number("SigBlk", 16)
	own, shared := status.Number("SigPnd", 16)&wanted != 0, status.Number("ShdPnd", 16)&wanted != 0
	switch {
	case own, shared && status.Int("Threads") == 1:
		return errRestart
	case shared:
		return unix.EINTR
	}
	return 0
}

func (d *watchdog) interruptIdle(p *pool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for w := range d.workers {
		if w.pool == p {
			w.interrupt()
		}
	}
}

func (w *worker) interrupt() { _ = unix.Tgkill(os.Getpid(), w.tid, interruptSignal) } // a listed worker exists

// begin marks the start of the stretch in which the worker may be interrupted.
func (w *worker) begin(t *seccomp.Trap) {
	w.mu.Lock()
	w.busy = t
	w.mu.Unlock()
	if d := &w.watch; d.parked.Load() && d.parked.CompareAndSwap(true, false) {
		select {
		case d.wake <- struct{}{}:
		default:
		}
	}
}

// end marks its end, and returns what to answer in place of EINTR, if anything.
func (w *worker) end() unix.Errno {
	w.mu.Lock()
	errno := w.interrupted
	w.busy, w.interrupted = nil, 0
	w.mu.Unlock()
	if errno != 0 {
		unix.Getppid() // a signal that is still on its way arrives as this returns
	}
	return errno
}
