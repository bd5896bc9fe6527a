package broker

import (
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// To install a descriptor the kernel wakes the caller, and would do so on another CPU. That takes longer
// than all the rest of an open. So the caller, which runs none of its own code meanwhile, is held on the
// worker's CPU for that one step.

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
	cpu, tid := currentCPU(), int(c.Thread)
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

func currentCPU() int {
	var cpu uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0) // it cannot fail
	return int(cpu)
}
