package inject

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// On arm64 the kernel rewinds an interrupted call before the tracer sees the registers, and keeps
// the rest on its own stack: whether a signal's handler fails the call, and whether it goes on as
// restart_syscall, which knows a wait's deadline. Both are lost once the thread makes another call.

// interruption is what is known of the call that a thread was stopped in.
type interruption struct {
	// learned says that learnRestart has run, and rewound that the next instruction is a call.
	learned, rewound bool
	// blocked is the call in which the thread slept just before it was stopped, if any.
	blocked struct {
		number, sp, pc uint64
		args           [6]uint64
	}
}

// failOnStop lists calls that fail with EINTR when their thread is merely stopped; see signal(7). Those on
// sockets and semaphores are left to fail. The first argument must be taken from before the stop,
// and a thread may just then have moved on from one socket to the next.
var failOnStop = []uint64{unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_IO_GETEVENTS}

// noteBlockedCall must come before the stop, since a call that fails loses its first argument.
func (th *Thread) noteBlockedCall() {
	line, _ := proc.Read(proc.Path(th.TID, "syscall"))
	b := &th.interruption.blocked
	// For a thread that is in no call this fails before pc, which then matches nothing.
	_, _ = fmt.Sscan(string(line), &b.number, &b.args[0], &b.args[1], &b.args[2], &b.args[3], &b.args[4], &b.args[5],
		&b.sp, &b.pc)
}

// learnRestart lets a rewound thread begin its call, to see which one the kernel has chosen. A
// harmless call is made in its place, and the choice is kept in the saved registers.
func (c *Caller) learnRestart() error {
	th := c.thread
	if th.interruption.learned {
		return nil
	}
	th.interruption.learned = true
	next := make([]byte, len(syscallInstruction))
	if read(th.TID, c.saved.Pc, next) != nil || !bytes.Equal(next, syscallInstruction) {
		return nil //nolint:nilerr // code that cannot be read is taken for no call
	}
	var live registers
	if err := th.transferRegisters(unix.PTRACE_GETREGSET, &live); err != nil || live.Pc != c.saved.Pc {
		return err // or it was in a restartable sequence, and so in no call
	}
	if err := th.runToSyscallStop(); err != nil {
		return err
	}
	if err := th.transferRegisters(unix.PTRACE_GETREGSET, &live); err != nil {
		return err
	}
	c.saved.Regs[8] = live.Regs[8]
	th.interruption.rewound = true
	harmless := binary.NativeEndian.AppendUint32(nil, unix.SYS_GETPID)
	if _, err := th.transferSet(unix.PTRACE_SETREGSET, unix.NT_ARM_SYSTEM_CALL, harmless); err != nil {
		return err
	}
	return th.runToSyscallStop()
}

// continueCall readies a stopped thread to go on with the call that it was in.
func (th *Thread) continueCall() error {
	if !th.handlerWillRun() {
		return th.rewindFailedCall()
	}
	stoppedJob := th.status.StopSignal() != unix.SIGTRAP
	if !th.interruption.rewound || stoppedJob {
		return nil
	}
	// The handler must find the thread inside its call, or a pause would sleep on after its signal.
	return th.withoutSignals(th.runToSyscallStop)
}

// handlerWillRun reports whether a signal that the thread catches is waiting for it.
func (th *Thread) handlerWillRun() bool {
	status, _ := proc.ReadStatus(th.TID)
	pending := status.Number("SigPnd", 16) | status.Number("ShdPnd", 16)
	return pending&status.Number("SigCgt", 16)&^status.Number("SigBlk", 16) != 0
}

// rewindFailedCall has a call made again that failed only because the thread was stopped.
func (th *Thread) rewindFailedCall() error {
	b := th.interruption.blocked
	if !slices.Contains(failOnStop, b.number) {
		return nil
	}
	var r registers
	if err := th.transferRegisters(unix.PTRACE_GETREGSET, &r); err != nil {
		return err
	}
	sameCall := r.Pc == b.pc && r.Sp == b.sp && r.Regs[8] == b.number && slices.Equal(r.Regs[1:6], b.args[1:])
	if !sameCall || int64(r.result()) != -int64(unix.EINTR) {
		return nil
	}
	r.Regs[0] = b.args[0]
	r.Pc -= uint64(len(syscallInstruction))
	return th.transferRegisters(unix.PTRACE_SETREGSET, &r)
}
