//go:build cgo

package seccomp

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/sysnames"
)

// Build returns the filter that hands the matching calls to the listener, and with them every call
// of another ABI, such as a 32-bit program's.
func Build(traps []Match) (Filter, error) {
	f, err := libseccomp.NewFilter(libseccomp.ActAllow)
	if err != nil {
		return nil, fmt.Errorf("libseccomp: %w", err)
	}
	defer f.Release()
	if err := f.SetBadArchAction(libseccomp.ActNotify); err != nil {
		return nil, fmt.Errorf("libseccomp (2.5 or later is needed): %w", err)
	}
	const binaryTree = 2
	if err := f.SetOptimize(binaryTree); err != nil {
		return nil, fmt.Errorf("libseccomp: %w", err)
	}
	whole := map[string]bool{}
	for _, m := range traps {
		whole[m.Call] = whole[m.Call] || len(m.When) == 0
	}
	for _, m := range traps {
		if len(m.When) == 0 || !whole[m.Call] {
			if err := add(f, m, libseccomp.ActNotify); err != nil {
				return nil, err
			}
		}
	}
	for nr := range newestCall + 1 {
		if call := sysnames.Name(nr); sysnames.Absent(call) && !whole[call] {
			if err := add(f, On(call), libseccomp.ActErrno.SetReturnCode(int16(unix.ENOSYS))); err != nil {
				return nil, err
			}
		}
	}
	return export(f)
}

// add goes by number, since libseccomp may not know the newest names.
func add(f *libseccomp.ScmpFilter, m Match, action libseccomp.ScmpAction) error {
	nr, ok := sysnames.Number(m.Call)
	if !ok {
		return nil
	}
	var when []libseccomp.ScmpCondition
	for _, c := range m.When {
		cond := libseccomp.ScmpCondition{Argument: c.arg, Op: libseccomp.CompareNotEqual, Operand1: c.value}
		switch c.comparison {
		case maskedEqual:
			cond.Op = libseccomp.CompareMaskedEqual
			cond.Operand1, cond.Operand2 = c.mask, c.value
		case above:
			cond.Op = libseccomp.CompareGreater
		}
		when = append(when, cond)
	}
	if err := f.AddRuleConditional(libseccomp.ScmpSyscall(nr), action, when); err != nil {
		return fmt.Errorf("add a seccomp rule for %s: %w", m.Call, err)
	}
	return nil
}

// export returns f's program behind a test for calls newer than the tables, which libseccomp
// cannot express.
func export(f *libseccomp.ScmpFilter) (Filter, error) {
	const x32 = 0x40000000 // numbers from here up are another ABI's, which f reports
	program, err := binary.Append(nil, binary.NativeEndian, []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K, K: newestCall, Jf: 2},
		{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: x32, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
	})
	if err != nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("filter", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("export the seccomp filter: %w", err)
	}
	file := os.NewFile(uintptr(fd), "filter")
	defer file.Close()
	if err := f.ExportBPF(file); err != nil {
		return nil, fmt.Errorf("export the seccomp filter: %w", err)
	}
	rest, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
	return append(program, rest...), err
}
