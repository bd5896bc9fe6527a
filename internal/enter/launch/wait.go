package launch

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// childInfo is the start of a [unix.Siginfo] that waitid has filled, on a 64-bit machine.
type childInfo struct {
	_      [2]int32
	code   int32
	_      [3]int32
	status int32
}

// nextChange waits until the command stops or ends. Unlike wait4 it reaps nothing, since agentd reads the exit status
// of a sandbox's command from the kernel.
func (c *Child) nextChange() (unix.WaitStatus, error) {
	const exited, killed, dumped, stoppedMark = 1, 2, 3, 0x7f
	var info unix.Siginfo
	if err := unix.Waitid(unix.P_PID, c.PID, &info, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil); err != nil {
		return 0, err
	}
	change := *(*childInfo)(unsafe.Pointer(&info))
	switch change.code {
	case exited:
		return unix.WaitStatus(change.status << 8), nil
	case killed, dumped:
		return unix.WaitStatus(change.status), nil
	}
	// This takes the stop, which would be reported again. If the command has ended since, the next call says so.
	_ = unix.Waitid(unix.P_PID, c.PID, &info, unix.WSTOPPED|unix.WNOHANG, nil)
	return unix.WaitStatus(change.status<<8 | stoppedMark), nil
}

// continued reports whether the command has been sent a SIGCONT since it last stopped.
func (c *Child) continued() bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, c.PID, &info, unix.WCONTINUED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo != 0
}

// Reap removes what is left of the command, after [Child.Run].
func (c *Child) Reap() {
	_, _ = unix.Wait4(c.PID, nil, 0, nil) // if this fails, it goes with agentctl
}
