package restart

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/seccomp"
)

// unlessHandled restarts a call unless a signal's handler runs.
const unlessHandled = unix.Errno(514) // ERESTARTNOHAND

// mending is the rest of a write, which the thread is making again.
type mending struct {
	// short holds the registers with which the first part returned.
	short   *unix.PtraceRegs
	entered bool
}

func (m *mending) underWay() bool { return m.short != nil }

// mend has a withdrawn call restarted. It also hides the one thing that tracing changes: a signal that
// the process ignores now wakes it, which ends a few kinds of call early.
func (th *thread) mend(s stop, withdrawn func(Call) bool, leaving bool) resumption {
	if th.mending.underWay() && th.followWrite(s) {
		return resumption{request: unix.PTRACE_SYSCALL}
	}
	next := s.asUntraced()
	var regs unix.PtraceRegs
	onItsWayOut := s.deliversSignal() || s.event == unix.PTRACE_EVENT_STOP
	if !onItsWayOut || unix.PtraceGetRegs(th.tid, &regs) != nil {
		return next
	}
	call := Call{int32(regs.Orig_rax), seccomp.Args{regs.Rdi, regs.Rsi, regs.Rdx, regs.R10, regs.R8, regs.R9}}
	switch {
	case regs.Rax == failed(IfHandlerAllows) && withdrawn(call):
		regs.Rax = failed(Always)
	case regs.Rax == failed(unix.EINTR) && canWaitAgain(call):
		regs.Rax = failed(unlessHandled)
	case s.deliversSignal() && !leaving && isShortWrite(call, regs.Rax) && th.wokenInVain(s.signal):
		th.mending = mending{short: new(regs)}
		regs.Rsi += regs.Rax
		regs.Rdx -= regs.Rax
		regs.Rax = failed(Always)
		next.request = unix.PTRACE_SYSCALL
	default:
		return next
	}
	_ = unix.PtraceSetRegs(th.tid, &regs)
	return next
}

// followWrite reports whether the rest of the write goes on. If not, it has made the two parts look
// like one call.
func (th *thread) followWrite(s stop) bool {
	m := &th.mending
	if s.signal == callStop && !m.entered {
		m.entered = true
		return true
	}
	var regs unix.PtraceRegs
	if m.entered && unix.PtraceGetRegs(th.tid, &regs) == nil && int64(regs.Rax) > 0 {
		m.short.Rax += regs.Rax
	}
	_ = unix.PtraceSetRegs(th.tid, m.short)
	*m = mending{}
	return false
}

// wokenInVain reports whether only tracing let a signal wake the thread. One that the write raised
// itself, such as SIGPIPE, means that it is over.
func (th *thread) wokenInVain(signal unix.Signal) bool {
	return slices.Contains(UnaskedSignals(), signal) && !caughtBy(th.tid).has(signal)
}

func isShortWrite(call Call, result uint64) bool {
	return (call.Number == unix.SYS_WRITE || call.Number == unix.SYS_SENDTO) && result > 0 && result < call.Args[2]
}

// canWaitAgain picks, among the calls that any waking fails with EINTR (see signal(7)), those that
// lose nothing by starting over. A program that passes a time-out keeps its clock, and has to be told.
func canWaitAgain(call Call) bool {
	switch call.Number {
	case unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT:
		return int32(call.Args[3]) < 0
	case unix.SYS_EPOLL_PWAIT2, unix.SYS_SEMTIMEDOP:
		return call.Args[3] == 0
	case unix.SYS_RT_SIGTIMEDWAIT:
		return call.Args[2] == 0
	case unix.SYS_IO_GETEVENTS:
		return call.Args[4] == 0
	case unix.SYS_SEMOP, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_CONNECT,
		unix.SYS_READ, unix.SYS_READV, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG,
		unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG:
		return true
	}
	return false
}
