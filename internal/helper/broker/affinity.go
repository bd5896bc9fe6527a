package broker

import (
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// To install a descriptor the kernel wakes the caller and then the worker, each on a CPU that is idle. That
// takes longer than all the rest of an open. So the caller, which runs none of its own code meanwhile, is held
// on the worker's CPU for that one step. The worker stays there until the watchdog's next look, or until
// another thread traps.

// holdPause is how long no caller is held after a thread of the sandbox has asked for another's CPUs, or set them.
// It could otherwise be told of the one CPU, or have its choice undone.
const holdPause = time.Second

type affinityGuard struct {
	// own are the CPUs that the broker started with, and all are the most that it could have.
	own, all unix.CPUSet
	// holds says that the calls which would notice are trapped.
	holds bool

	mu    sync.RWMutex // read-locked while a caller is held
	until time.Time    // the end of the pause
}

// readCPUs fails on a host with over 1,024 CPUs, where no caller can be held either.
func (g *affinityGuard) readCPUs() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if unix.SchedGetaffinity(0, &g.own) != nil {
		return
	}
	g.all.Fill()
	_ = unix.SchedSetaffinity(0, &g.all)
	g.all.Zero()
	_ = unix.SchedGetaffinity(0, &g.all)
	_ = unix.SchedSetaffinity(0, &g.own)
}

// pauseHolding returns when no caller is held. The call's first argument names a thread.
func (c *call) pauseHolding() {
	if c.insider(c.int(0)) != int(c.Thread) {
		c.affinity.mu.Lock()
		c.affinity.until = time.Now().Add(holdPause)
		c.affinity.mu.Unlock()
	}
}

func (c *call) getAffinity() (int, error) {
	c.pauseHolding()
	return 0, errContinue
}

func (c *call) setAffinity() (int, error) {
	c.pauseHolding()
	return otherProcess("schedule", 0)(c)
}

// onThisCPU runs do while the caller is held. Where it cannot be, nothing is lost but speed.
func (c *call) onThisCPU(do func()) {
	guard := &c.affinity
	if !guard.holds || !guard.mu.TryRLock() {
		do()
		return
	}
	defer guard.mu.RUnlock()
	var own, here unix.CPUSet
	cpu, tid := c.pin(), int(c.Thread)
	here.Set(cpu)
	paused := !guard.until.IsZero() && time.Now().Before(guard.until)
	if paused || unix.SchedGetaffinity(tid, &own) != nil || !own.IsSet(cpu) || own == here {
		do()
		return
	}
	if own == guard.all {
		own.Fill() // it had made no choice, and so goes on getting the CPUs that are added later
	}
	if unix.SchedSetaffinity(tid, &here) == nil {
		defer unix.SchedSetaffinity(tid, &own) //nolint:errcheck // it fails only if the caller has been killed
	}
	do()
}

// pin holds the worker on the CPU that it is on, and returns that.
func (w *worker) pin() int {
	if pinned := w.pinned.Load(); pinned != 0 {
		return int(pinned - 1)
	}
	var cpu uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0) // it cannot fail
	var here unix.CPUSet
	here.Set(int(cpu))
	if unix.SchedSetaffinity(0, &here) == nil {
		w.pinned.Store(cpu + 1)
	}
	return int(cpu)
}

// unpin may be called from any thread.
func (w *worker) unpin() {
	if w.pinned.Swap(0) != 0 {
		_ = unix.SchedSetaffinity(w.tid, &w.affinity.own) // nothing but speed depends on it
	}
}
