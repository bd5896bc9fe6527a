package broker

import (
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/helper/restart"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/seccomp"
)

const (
	// blockedAfter is how long a call may take before it counts as blocked.
	blockedAfter = 5 * time.Millisecond
	// Blocked callers are searched for signals this often, but for no more than a tenth of the time.
	searchInterval, searchShare = 10 * time.Millisecond, 10

	interruptSignal = unix.Signal(40) // a real-time signal that Go catches and ignores
)

// watchdog looks after the calls that block. It has another worker receive traps meanwhile. And since a caller whose
// trap has been received sleeps through all but fatal signals, it interrupts the call when the caller is signalled.
type watchdog struct {
	parked atomic.Bool // it waits for wake, which the next call to begin sends
	wake   chan struct{}

	mu      sync.Mutex
	workers map[*worker]*lastSeen
}

// lastSeen is a worker's state at the watchdog's last look.
type lastSeen struct {
	calls   uint64
	blocked bool
}

// enableInterrupts makes interruptSignal end a blocking call with EINTR. Go would have the call restarted.
func enableInterrupts() error {
	sigaction := func(set, get *restart.Action) error {
		return errorOf(unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(interruptSignal),
			uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), 8, 0, 0))
	}
	var action restart.Action
	if err := sigaction(nil, &action); err != nil {
		return err
	}
	action.Flags &^= restart.Flag
	return sigaction(&action, nil)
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
	d.workers[w] = &lastSeen{}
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
			*last = lastSeen{calls: calls}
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

// interrupt cannot fail, since a worker that is listed or busy exists.
func (w *worker) interrupt() { _ = unix.Tgkill(os.Getpid(), w.tid, interruptSignal) }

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

// end marks the end of that stretch, and reports whether the worker was interrupted.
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
