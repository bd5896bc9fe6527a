package broker

import (
	"os"

	"github.com/agentd/agentd/internal/linux/proc"
)

// slowMonitor lets the timers of Go's monitor thread be 5 ms late. It would otherwise wake between any
// two traps to take the worker's processor away, which doubles their cost. It is the first thread that
// the runtime starts, and only root may set another thread's slack. Nothing but speed depends on this.
func slowMonitor() {
	if threads, _ := proc.Numbers("/proc/self/task"); len(threads) > 1 {
		_ = os.WriteFile(proc.Path(threads[1], "timerslack_ns"), []byte("5000000"), 0)
	}
}
