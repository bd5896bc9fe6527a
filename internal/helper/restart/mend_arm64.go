package restart

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/seccomp"
)

// Here the kernel rewinds an interrupted call before the tracer sees the registers, and turns that into
// EINTR only afterwards, as it builds the handler's frame. So the thread is stepped into its handler,
// and the registers that are saved in the frame are put back.

const (
	svcInstruction  = 0xd4000001
	instructionSize = 4
	// Where x0 and pc lie in struct rt_sigframe, which the stack pointer points to: after the siginfo,
	// the ucontext's own fields and the fault's address.
	savedX0 = 128 + 176 + 8
	savedPC = savedX0 + 32*8
)

// mending is a step into a handler.
type mending struct {
	// rewound holds the registers that would make the withdrawn call again.
	rewound *unix.PtraceRegsArm64
}

func (m *mending) underWay() bool { return m.rewound != nil }

// mend has a withdrawn call restarted.
func (th *thread) mend(s stop, withdrawn func(Call) bool, _ bool) resumption {
	if rewound := th.mending.rewound; rewound != nil {
		th.mending = mending{}
		if s == (stop{signal: unix.SIGTRAP}) {
			th.mendFrame(rewound)
			return resumption{request: unix.PTRACE_CONT}
		}
	}
	next := s.asUntraced()
	var regs unix.PtraceRegsArm64
	if !s.deliversSignal() || unix.PtraceGetRegSetArm64(th.tid, unix.NT_PRSTATUS, &regs) != nil {
		return next
	}
	call := Call{int32(regs.Regs[8]), seccomp.Args(regs.Regs[:6])}
	if uint32(th.peek(regs.Pc)) == svcInstruction && withdrawn(call) && caughtBy(th.tid).has(s.signal) {
		th.mending.rewound = &regs
		next.request = unix.PTRACE_SINGLESTEP
	}
	return next
}

func (th *thread) mendFrame(rewound *unix.PtraceRegsArm64) {
	var regs unix.PtraceRegsArm64
	if unix.PtraceGetRegSetArm64(th.tid, unix.NT_PRSTATUS, &regs) != nil {
		return
	}
	if th.peek(regs.Sp+savedPC) == rewound.Pc+instructionSize && th.peek(regs.Sp+savedX0) == failed(unix.EINTR) {
		th.poke(regs.Sp+savedX0, rewound.Regs[0])
		th.poke(regs.Sp+savedPC, rewound.Pc)
	}
}

// peek returns 0 for an address that cannot be read.
func (th *thread) peek(address uint64) uint64 {
	var word [8]byte
	_, _ = unix.PtracePeekData(th.tid, uintptr(address), word[:])
	return binary.NativeEndian.Uint64(word[:])
}

func (th *thread) poke(address, value uint64) {
	_, _ = unix.PtracePokeData(th.tid, uintptr(address), binary.NativeEndian.AppendUint64(nil, value))
}
