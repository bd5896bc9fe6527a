package inject

import "golang.org/x/sys/unix"

type registers struct{ unix.PtraceRegs }

var syscallInstruction = []byte{0x01, 0x00, 0x00, 0xd4} // svc #0

const instructionAlignment = 4

func (r *registers) prepare(instruction, number uint64, args [6]uint64) {
	r.Pc, r.Regs[8] = instruction, number
	copy(r.Regs[:], args[:])
}

func (r *registers) result() uint64 { return r.Regs[0] }

// restartIfInterrupted has nothing to do. The kernel has already rewound a call that it will
// restart, and one that failed with EINTR has lost its first argument to the result.
func (r *registers) restartIfInterrupted() bool { return false }
