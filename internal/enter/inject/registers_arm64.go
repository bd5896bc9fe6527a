package inject

import "golang.org/x/sys/unix"

type registers struct{ unix.PtraceRegs }

var syscallInstruction = []byte{0x01, 0x00, 0x00, 0xd4} // svc #0

const instructionAlignment = 4

func (r *registers) prepare(instruction, number uint64, args [6]uint64) {
	r.Pc, r.Regs[8] = instruction, number
	copy(r.Regs[:], args[:])
	// A thread that was stopped right after an indirect branch must land on a branch target.
	const branchType = 3 << 10 // PSTATE.BTYPE
	r.Pstate &^= branchType
}

func (r *registers) result() uint64 { return r.Regs[0] }
