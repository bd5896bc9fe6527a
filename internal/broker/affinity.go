package broker

import (
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// To install a descriptor the kernel wakes the caller and then the worker, each on a CPU that is idle. That
// takes longer than all the rest of an open. So the caller, which runs none of its own code meanwhile, is held
// on the worker's CPU for that one step. The worker stays there until the watchdog's next look, or until
// another thread traps.

// affinityTruce is how long that stops for once the sandbox sets another thread's CPUs, or putting the
// old ones back could undo its choice.
const affinityTruce = time.Second

type affinityGuard struct {
	mu    sync.RWMutex
	until time.Time
}

// setAffinity handles sched_setaffinity.
func (c *call) setAffinity() (int, error) {
	c.affinity.mu.Lock()
	c.affinity.until = time.Now().Add(affinityTruce)
	c.affinity.mu.Unlock()
	return otherProcess("schedule", 0)(c)
}

// onThisCPU runs do while the caller is held. Where it cannot be, nothing is lost but speed.
func (c *call) onThisCPU(do func()) {
	guard := &c.affinity
	if !guard.mu.TryRLock() {
		do()
		return
	}
	defer guard.mu.RUnlock()
	var own, here unix.CPUSet
	cpu, tid := c.pin(), int(c.Thread)
	here.Set(cpu)
	inTruce := !guard.until.IsZero() && time.Now().Before(guard.until)
	if inTruce || unix.SchedGetaffinity(tid, &own) != nil || !own.IsSet(cpu) || own == here {
		do()
		return
	}
	if own == c.allCPUs {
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
		var all unix.CPUSet
		all.Fill()
		_ = unix.SchedSetaffinity(w.tid, &all) // a thread may always have every CPU
	}
}
