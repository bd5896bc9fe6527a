package inject

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SuspendFilters keeps the thread's own seccomp filters from judging, or killing it for, the calls
// that are made in it, until it is released. It reports whether one of them can trap to a listener.
func (th *Thread) SuspendFilters() (hasListener bool, err error) {
	if err := th.setOptions(th.options | unix.PTRACE_O_SUSPEND_SECCOMP); err != nil {
		return false, err
	}
	program := make([]unix.SockFilter, unix.BPF_MAXINSNS)
	for index := uintptr(0); ; index++ {
		n, err := ptraceWith(unix.PTRACE_SECCOMP_GET_FILTER, th.TID, index, unsafe.Pointer(&program[0]))
		if errors.Is(err, unix.ENOENT) {
			return false, nil
		}
		if err != nil {
			return false, fmt.Errorf("read a seccomp filter: %w", asGone(err))
		}
		for _, op := range program[:n] {
			if op.Code == unix.BPF_RET|unix.BPF_K && op.K&unix.SECCOMP_RET_ACTION_FULL == unix.SECCOMP_RET_USER_NOTIF {
				return true, nil
			}
		}
	}
}
