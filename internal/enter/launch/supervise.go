package launch

import (
	"errors"
	"os"
	"os/signal"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// The command shares agentctl's process group, so the terminal signals both, and only signals that
// a process sent to agentctl are passed on. os/signal does not say who sent one. But the kernel
// offers a signal to the main thread first, so that thread waits for them itself.
var (
	terminating = []unix.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM,
	}
	others = []unix.Signal{unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT, unix.SIGWINCH, unix.SIGCHLD}
)

const fromKernel = 0x80 // SI_KERNEL

func setOf(signals ...unix.Signal) *unix.Sigset_t {
	var set unix.Sigset_t
	for _, s := range signals {
		set.Val[0] |= 1 << (s - 1)
	}
	return &set
}

// takeSignal takes one of the blocked signals in set. With a nil timeout it waits until there is one.
func takeSignal(set *unix.Sigset_t, timeout *unix.Timespec) (s unix.Signal, info unix.Siginfo, ok bool) {
	const setSize = 8
	number, _, errno := unix.Syscall6(unix.SYS_RT_SIGTIMEDWAIT,
		uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(timeout)), setSize, 0, 0)
	return unix.Signal(number), info, errno == 0
}

// Run lets the launcher become the command, and returns its exit status as a shell would give it.
// It leaves the command for [Child.Reap].
func (c *Child) Run() int {
	pidfd, err := unix.PidfdOpen(c.PID, 0)
	if err != nil {
		c.channel.Close()
		_ = unix.Kill(c.PID, unix.SIGKILL) // not yet reaped, so the number is still its own
		return StatusNotConfined
	}
	// A signal that comes while the main thread is busy goes to another, and arrives here.
	stray := make(chan os.Signal, 8)
	for _, s := range append(terminating, unix.SIGWINCH) {
		signal.Notify(stray, s)
	}
	defer signal.Stop(stray)
	go func() {
		for s := range stray {
			// Its sender is unknown. In the foreground these three are the terminal's, and the command has them.
			if (s != unix.SIGINT && s != unix.SIGQUIT && s != unix.SIGWINCH) || !inForeground() {
				_ = unix.PidfdSendSignal(pidfd, s.(unix.Signal), nil, 0)
			}
		}
	}()
	awaited := setOf(append(terminating, others...)...)
	var before unix.Sigset_t
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, awaited, &before) // valid arguments cannot fail
	defer unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) //nolint:errcheck // likewise

	_, _ = c.channel.Write([]byte{1}) // if the launcher has died, its status tells
	c.channel.Close()
	changed := make(chan unix.WaitStatus, 1)
	go c.wait(changed, unix.Gettid())
	session, _ := unix.Getsid(0)
	for {
		s, info, ok := takeSignal(awaited, nil)
		// A hang-up goes to the session's leader alone.
		leaderOnly := session == os.Getpid() && (s == unix.SIGHUP || s == unix.SIGCONT)
		if ok && s != unix.SIGCHLD && (info.Code != fromKernel || leaderOnly) {
			_ = unix.PidfdSendSignal(pidfd, s, nil, 0)
		}
		select {
		case status := <-changed:
			switch {
			case status.Exited():
				return status.ExitStatus()
			case status.Signaled():
				return 128 + int(status.Signal())
			}
			if c.stopLike(status.StopSignal()) {
				_ = unix.PidfdSendSignal(pidfd, unix.SIGCONT, nil, 0)
			}
		default:
		}
	}
}

// wait reports each stop of the command and its end, and wakes the main thread for it.
func (c *Child) wait(changed chan<- unix.WaitStatus, mainThread int) {
	for {
		status, err := c.nextChange()
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			status = StatusNotConfined << 8
		}
		// Without a terminal, a SIGSTOP is some supervisor's, which will continue only the command.
		if status.Stopped() && status.StopSignal() == unix.SIGSTOP && !hasTerminal() {
			continue
		}
		changed <- status
		_ = unix.Tgkill(os.Getpid(), mainThread, unix.SIGCHLD)
		if !status.Stopped() {
			return
		}
	}
}

func hasTerminal() bool {
	terminal, err := proc.Stat(os.Getpid(), proc.StatTerminal)
	return err == nil && terminal != 0
}

func inForeground() bool {
	const foregroundGroup = proc.StatTerminal + 1
	group, err := proc.Stat(os.Getpid(), foregroundGroup)
	return err == nil && group == uint64(unix.Getpgrp())
}

func (c *Child) stopped() bool {
	status, _ := proc.ReadStatus(c.PID) // if it is gone, it is not stopped
	state := status.Text("State")
	// One that the broker traces has the latter, also after a SIGCONT until the broker has run.
	return strings.HasPrefix(state, "T") || strings.HasPrefix(state, "t") && !c.continued()
}

// stopLike stops agentctl as the command was stopped, so that the shell sees the job stop, and
// returns true when it is continued. The report of that stop may be stale: a Ctrl-Z that went to
// another thread has stopped agentctl already, and the shell has since continued both.
func (c *Child) stopLike(s unix.Signal) bool {
	if !c.stopped() {
		return false
	}
	// The signal is pending before the second look, so that a later SIGCONT discards it.
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), s)
	if !c.stopped() {
		takeSignal(setOf(s), &unix.Timespec{})
		return false
	}
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, setOf(s), nil)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, setOf(s), nil)
	return true
}
