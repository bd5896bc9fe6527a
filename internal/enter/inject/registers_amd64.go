package inject

import (
	"slices"

	"golang.org/x/sys/unix"
)

type registers struct{ unix.PtraceRegs }

var syscallInstruction = []byte{0x0f, 0x05}

const instructionAlignment = 1

func (r *registers) prepare(instruction, number uint64, args [6]uint64) {
	r.Rip, r.Rax = instruction, number
	for i, register := range []*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9} {
		*register = args[i]
	}
	r.Orig_rax = ^uint64(0) // not in a call, so there is none to restart
}

func (r *registers) result() uint64 { return r.Rax }

// failOnStop lists the calls that fail with EINTR when their thread is merely stopped; see signal(7).
var failOnStop = []uint64{
	unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_RT_SIGTIMEDWAIT,
	unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_IO_GETEVENTS,
	// On a socket with a time-out.
	unix.SYS_READ, unix.SYS_READV, unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_CONNECT,
	unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG,
}

// restartIfInterrupted has such a call made again, unless a signal's handler runs first. It reports
// whether it changed anything.
func (r *registers) restartIfInterrupted() bool {
	const restartNoHandler = 514 // ERESTARTNOHAND
	if int64(r.Rax) == -int64(unix.EINTR) && slices.Contains(failOnStop, r.Orig_rax) {
		r.Rax = ^uint64(restartNoHandler - 1)
		return true
	}
	return false
}

// On x86-64 the general registers are all that a call changes, and they say whether and how the
// kernel will restart an interrupted one. So there is little to do beyond putting them back.

// interruption is what is known of the call that a thread was stopped in.
type interruption struct{} //nolint:unused // only arm64 needs it

func (*Thread) noteBlockedCall() {}

func (*Caller) learnRestart() error { return nil }

func (*Thread) saveVectors() (restore func() error, err error) {
	return func() error { return nil }, nil
}

// continueCall readies a stopped thread to go on with the call that it was in.
func (th *Thread) continueCall() error {
	var r registers
	if err := th.transferRegisters(unix.PTRACE_GETREGSET, &r); err != nil || !r.restartIfInterrupted() {
		return err
	}
	return th.transferRegisters(unix.PTRACE_SETREGSET, &r)
}
