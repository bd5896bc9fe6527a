package inject

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"
)

// The register sets that a system call changes. It clears all of the SVE registers that Neon does
// not share, and leaves streaming mode, which clears the rest and FPMR too. ZA stays as it is.
const (
	setSVE       = 0x405 // NT_ARM_SVE
	setStreaming = 0x40b // NT_ARM_SSVE
	setFPMR      = 0x40e // NT_ARM_FPMR
)

// saveVectors returns how to put back the vector registers of a thread that was stopped in code
// which uses them.
func (th *Thread) saveVectors() (restore func() error, err error) {
	for _, set := range []uintptr{setStreaming, setSVE} {
		vectors, err := th.liveVectors(set)
		if err != nil {
			return nil, err
		}
		if vectors == nil {
			continue
		}
		mode, err := th.readSet(setFPMR, 8)
		if err != nil {
			return nil, err
		}
		return func() error {
			_, err := th.transferSet(unix.PTRACE_SETREGSET, set, vectors)
			if err == nil && mode != nil {
				_, err = th.transferSet(unix.PTRACE_SETREGSET, setFPMR, mode)
			}
			return err
		}, nil
	}
	return func() error { return nil }, nil
}

// liveVectors returns one of the two sets of SVE registers, or nil if the thread is not using it.
func (th *Thread) liveVectors(set uintptr) ([]byte, error) {
	const headerSize, flagsOffset, inUse = 16, 12, 1 // struct user_sve_header; SVE_PT_REGS_SVE
	header, err := th.readSet(set, headerSize)
	if header == nil || binary.NativeEndian.Uint16(header[flagsOffset:])&inUse == 0 {
		return nil, err
	}
	return th.readSet(set, int(binary.NativeEndian.Uint32(header)))
}

// readSet returns nil if the processor or the kernel lacks the set.
func (th *Thread) readSet(set uintptr, size int) ([]byte, error) {
	data := make([]byte, size)
	n, err := th.transferSet(unix.PTRACE_GETREGSET, set, data)
	if errors.Is(err, unix.EINVAL) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return data[:n], nil
}
