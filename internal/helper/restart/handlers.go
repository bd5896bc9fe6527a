package restart

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// Action is the kernel's struct sigaction.
type Action struct{ Handler, Flags, Restorer, Mask uint64 }

// Flag is SA_RESTART.
const Flag = 0x10000000

// Interrupts reports whether the signal would fail a call that is waiting.
func (a *Action) Interrupts() bool {
	const ignore = 1 // SIG_IGN, which follows SIG_DFL
	return a.Handler > ignore && a.Flags&Flag == 0
}

// UnaskedSignals lists those that can come while a thread is in a call: all but the ones that it
// brings on itself, those that cannot be handled, and the two that the C library keeps.
func UnaskedSignals() []unix.Signal {
	const firstRealTime, lastRealTime = 34, 64
	signals := []unix.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTERM,
		unix.SIGCHLD, unix.SIGCONT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGURG, unix.SIGXCPU,
		unix.SIGVTALRM, unix.SIGPROF, unix.SIGWINCH, unix.SIGIO, unix.SIGPWR,
	}
	for signal := unix.Signal(firstRealTime); signal <= lastRealTime; signal++ {
		signals = append(signals, signal)
	}
	return signals
}

// CaughtSignals returns the unasked signals for which a process has handlers.
func CaughtSignals(pid int) []unix.Signal {
	caught := caughtBy(pid)
	return slices.DeleteFunc(UnaskedSignals(), func(s unix.Signal) bool { return !caught.has(s) })
}

type signalSet uint64

func (s signalSet) has(signal unix.Signal) bool { return s&(1<<(signal-1)) != 0 }

func caughtBy(tid int) signalSet {
	status, _ := proc.ReadStatus(tid) // none, if it has ended
	return signalSet(status.Number("SigCgt", 16))
}
