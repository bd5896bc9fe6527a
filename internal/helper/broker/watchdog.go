package broker

import (
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/seccomp"
)

const (
	// blockedAfter is how long a call may take before it counts as blocked.
	blockedAfter = 5 * time.Millisecond
	// Blocked callers are searched for signals this often, but for no more than a tenth of the time.
	searchInterval, searchShare = 10 * time.Millisecond, 10
)

// watchdog looks after the calls that block. It has another worker receive meanwhile. And since a caller
// whose trap has been received sleeps through all but fatal signals, it interrupts the call on its behalf.
type watchdog struct {
	parked atomic.Bool
	wake   chan struct{}

	mu      sync.Mutex
	workers map[*worker]*sighting
}

// sighting is a worker at the watchdog's last look.
type sighting struct {
	calls   uint64
	blocked bool
}

func (d *watchdog) start() {
	d.wake = make(chan struct{}, 1)
	d.workers = map[*worker]*sighting{}
	go d.run()
}

func (d *watchdog) run() {
	var nextSearch time.Time
	for {
		time.Sleep(blockedAfter)
		d.parked.Store(true) // before the look, so that a call that begins between the two is not missed
		active, blocked := d.look()
		if start := time.Now(); len(blocked) > 0 && start.After(nextSearch) {
			for _, w := range blocked {
				w.interruptIfSignalled()
			}
			nextSearch = start.Add(max(searchInterval, searchShare*time.Since(start)))
		}
		switch {
		case active:
		case len(blocked) > 0:
			select {
			case <-d.wake:
			case <-time.After(time.Until(nextSearch)):
			}
		default:
			<-d.wake
		}
		d.parked.Store(false)
	}
}

func (d *watchdog) add(w *worker) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.workers[w] = &sighting{}
}

func (d *watchdog) remove(w *worker) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.workers, w)
}

// look reports whether any call has begun since the last look, and which workers are still in one from before.
func (d *watchdog) look() (active bool, blocked []*worker) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for w, last := range d.workers {
		w.unpin()
		w.mu.Lock()
		calls, busy := w.calls, w.busy != nil
		w.mu.Unlock()
		if calls != last.calls {
			active = true
			*last = sighting{calls: calls}
		} else if busy {
			if !last.blocked {
				last.blocked = true
				w.fillSeat()
			}
			blocked = append(blocked, w)
		}
	}
	return active, blocked
}

func (d *watchdog) interruptAll(p *pool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for w := range d.workers {
		if w.pool == p {
			w.interrupt()
		}
	}
}

// interruptIfSignalled ends the worker's call if the kernel would have ended it. A caller first sleeps
// interruptibly, in state S. A signal, a stop or a freeze that is meant for this very thread wakes it, and
// it then waits on in state D; so that state tells what its lists of pending signals cannot. The only other
// thing that wakes it is a descriptor being installed, after which no call is cut short.
func (w *worker) interruptIfSignalled() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.busy == nil {
		return
	}
	status, _ := proc.ReadStatus(int(w.busy.Thread))
	if strings.HasPrefix(status.Text("State"), "D") || !w.listener.Waiting(w.busy.ID()) {
		w.interrupted = true
		w.interrupt()
	}
}

func (w *worker) interrupt() { _ = unix.Tgkill(os.Getpid(), w.tid, interruptSignal) } // a listed or busy worker exists

// begin marks the start of the stretch in which the worker may be interrupted.
func (w *worker) begin(t *seccomp.Trap) {
	w.mu.Lock()
	w.busy = t
	w.calls++
	w.mu.Unlock()
	if d := &w.watch; d.parked.Load() && d.parked.CompareAndSwap(true, false) {
		select {
		case d.wake <- struct{}{}:
		default:
		}
	}
}

func (w *worker) wasInterrupted() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.interrupted
}

// end marks its end, and reports whether the worker was interrupted.
func (w *worker) end() bool {
	w.mu.Lock()
	interrupted := w.interrupted
	w.busy, w.interrupted = nil, false
	w.mu.Unlock()
	if interrupted {
		unix.Getppid() // a signal that is still on its way arrives as this returns
	}
	return interrupted
}
