package broker

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/sysnames"
	"github.com/agentd/agentd/internal/verdict"
	"github.com/agentd/agentd/seccomp"
)

// A call that blocks, such as opening a FIFO, holds a worker, so another is started whenever none
// is left waiting.
const maxWorkers = 1024

// spareWorkers is how many may wait at once. Fewer, and a parallel build would start and end threads
// all the time.
var spareWorkers = int32(min(runtime.NumCPU(), 8) + 2)

var errContinue = errors.New("let the kernel make the call")

// pool serves one filter's traps.
type pool struct {
	*broker
	listener      seccomp.Listener
	workers, idle atomic.Int32
	closed        atomic.Bool
}

// worker is a thread with a working folder, a umask and capabilities of its own.
type worker struct {
	*pool
	tid   int
	umask int
	buf   [unix.PathMax]byte

	mu          sync.Mutex // shared with the watchdog
	busy        *seccomp.Trap
	interrupted unix.Errno // what to answer, if the watchdog has cut the call short
}

// serve answers a listener's traps until no process is left that could raise one.
func (b *broker) serve(listener seccomp.Listener) {
	<-b.ready
	p := &pool{broker: b, listener: listener}
	listener.PreferSameCPU()
	p.grow()
	for fds := []unix.PollFd{{Fd: int32(listener)}}; fds[0].Revents&unix.POLLHUP == 0; {
		_, _ = unix.Poll(fds, -1)
	}
	// Before Linux 6.11 a worker that waits for a trap is not told that none can come.
	for p.closed.Store(true); p.workers.Load() > 0; time.Sleep(10 * time.Millisecond) {
		b.watch.interruptIdle(p)
	}
	unix.Close(int(listener))
}

func (p *pool) grow() {
	p.workers.Add(1)
	p.idle.Add(1)
	go (&worker{pool: p, umask: -1}).run()
}

func (w *worker) run() {
	runtime.LockOSThread() // and never unlocked, so the thread ends with the worker
	defer w.workers.Add(-1)
	w.tid = unix.Gettid()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		panic(fmt.Errorf("start a worker: %w", err))
	}
	w.watch.add(w)
	defer w.watch.remove(w)

	c := &call{worker: w}
	for !w.closed.Load() {
		if err := w.listener.Receive(&c.Trap); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			panic(fmt.Errorf("receive a trap: %w", err))
		}
		if w.idle.Add(-1) == 0 && w.workers.Load() < maxWorkers {
			w.grow()
		}
		c.inForce = w.live.get()
		c.begin(&c.Trap)
		value, err := c.dispatch()
		if outsider, ok := errors.AsType[outsiderError](err); ok {
			err = c.refuseOutsider(outsider)
		}
		if instead := c.end(); instead != 0 && errors.Is(err, unix.EINTR) {
			err = instead
		}
		// The caller's next trap can overtake this answer. By then the worker must count as free, and
		// hold none of the caller's files open.
		c.release()
		surplus := w.idle.Add(1) > spareWorkers
		if c.answer(value, err); surplus {
			if w.idle.Add(-1) == 0 {
				w.grow()
			}
			return
		}
	}
}

// answer fails only if the caller has been killed.
func (c *call) answer(value int, err error) {
	switch errno, isErrno := errors.AsType[unix.Errno](err); {
	case err == nil:
		_ = c.listener.Return(&c.Trap, value, 0)
	case errors.Is(err, errContinue):
		_ = c.listener.Continue(&c.Trap)
	case isErrno:
		_ = c.listener.Return(&c.Trap, 0, errno)
	default:
		_ = c.listener.Return(&c.Trap, 0, unix.EACCES)
	}
}

var otherABI = verdict.Guard("syscalls.deny[other ABIs]", "The rules know this architecture's own system calls only, so 32-bit programs cannot run.")

func (c *call) dispatch() (int, error) {
	if !c.Native() {
		c.record(audit.Decided(audit.Syscall, "call", fmt.Sprintf("32-bit call %d", c.Number&0xffff), otherABI))
		return 0, unix.EPERM
	}
	var otherwise error = unix.ENOSYS // a filter inside the sandbox asked for a listener that it cannot have
	if e := c.table[c.Number]; e != nil {
		for _, r := range e.refusals {
			if r.Holds(&c.Args) {
				facts := audit.Decided(audit.Syscall, "call", sysnames.Name(int(c.Number)), r.Decision)
				facts.Detail = r.detail
				if c.record(facts); !r.Waived {
					return 0, unix.EPERM
				}
				otherwise = errContinue
			}
		}
		for _, t := range e.traps {
			if t.Holds(&c.Args) {
				return t.handle(c)
			}
		}
	}
	return 0, otherwise
}
