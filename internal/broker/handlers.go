package broker

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/proc"
	"github.com/agentd/agentd/internal/restart"
)

// This file chooses the processes that package restart traces.

// sigaction is the kernel's struct of that name.
type sigaction struct{ handler, flags, restorer, mask uint64 }

const (
	restartFlag = 0x10000000 // SA_RESTART
	sigIgnore   = 1          // SIG_IGN, which follows SIG_DFL
)

// unaskedSignals lists those that can come while a thread is in a call: all but the ones that it
// brings on itself, those that cannot be handled, and the two that the C library keeps.
func unaskedSignals() []unix.Signal {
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

// caughtSignals returns the unasked signals for which a process has handlers.
func caughtSignals(pid int) []unix.Signal {
	status, _ := proc.ReadStatus(pid) // none, if it has ended
	caught := status.Number("SigCgt", 16)
	return slices.DeleteFunc(unaskedSignals(), func(s unix.Signal) bool { return caught&(1<<(s-1)) == 0 })
}

// Python starts by handling SIGINT, and then turns that signal's EINTR into KeyboardInterrupt. Its
// programs can tell no difference until they install a handler of their own.
func isPython(exe string) bool { return strings.HasPrefix(path.Base(exe), "python") }

func (b *broker) newTracer() *restart.Tracer {
	return restart.New(restart.Config{
		Prepare: func() { setTracing(b.uid, true) },
		Trapped: func(call *restart.Call) bool { return b.table[call.Number].matches(&call.Args) },
		Inside:  b.holds,
	})
}

// sigaction has the caller traced before it gets a handler that would interrupt calls.
func (c *call) sigaction() (int, error) {
	if c.traced {
		return 0, errContinue
	}
	var action sigaction
	err := c.fetchQuickly(func(f *fetcher) { f.read(c.Args[1], memory(&action)) })
	if err != nil || action.handler <= sigIgnore || action.flags&restartFlag != 0 {
		return 0, errContinue
	}
	t, err := c.identify()
	if err != nil {
		return 0, errContinue
	}
	if c.int(0) != int(unix.SIGINT) || !isPython(t.exe) || slices.Contains(caughtSignals(t.pid), unix.SIGINT) {
		c.tracer.Trace(t.pid)
	}
	return 0, errContinue
}

// traceAttached traces the processes that had handlers before they were confined. Nothing shows
// whether those restart calls.
func (b *broker) traceAttached() {
	<-b.ready
	if !b.Plan.TrapHandlers {
		return
	}
	pids, _ := proc.List(b.Procs) // none, if the sandbox is ending
	for _, pid := range pids {
		caught := caughtSignals(pid)
		exe := make([]byte, unix.PathMax)
		n, _ := unix.Readlink(proc.Path(pid, "exe"), exe)
		if isPython(string(exe[:max(n, 0)])) && slices.Equal(caught, []unix.Signal{unix.SIGINT}) {
			continue
		}
		if len(caught) > 0 {
			b.tracer.Trace(pid)
		}
	}
}

// attachDebugger makes way for another tracer. The kernel refuses an outsider; the trap only explains it.
func (c *call) attachDebugger() (int, error) {
	_, err := otherProcess("trace", 1)(c)
	if err == errContinue {
		c.tracer.Release(c.int(1))
	}
	return 0, err
}

// traceMe makes way for the caller's parent.
func (c *call) traceMe() (int, error) {
	if c.tracer.ReleaseCaller(int(c.Thread)) {
		return 0, restart.Always
	}
	return 0, errContinue
}

// mayWaitInKernel reports whether a call on a socket can be left to the kernel. If it could wait there,
// the tracer would not know a signal that interrupts it from one that withdraws it.
func (c *call) mayWaitInKernel(socket int) bool {
	if !c.traced {
		return true
	}
	flags, err := unix.FcntlInt(uintptr(socket), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK != 0
}
