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
