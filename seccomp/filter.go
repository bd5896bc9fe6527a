package seccomp

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Filter is a classic BPF program.
type Filter []byte

// InstallFlags are the flags that a Filter needs. Without WAIT_KILLABLE_RECV a signal could
// restart a call that the listener is already performing, and it would run twice.
const InstallFlags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV

const restartBeforeReceive = 1 << 6 // SECCOMP_FILTER_FLAG_RESTART_BEFORE_RECV, of Linux 7.4

// RestartsTraps reports whether the kernel can restart a call that a signal withdraws before the
// listener has received it. It checks its flags before it misses the filter.
func RestartsTraps() bool {
	_, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, InstallFlags|restartBeforeReceive, 0)
	return errno == unix.EFAULT
}

// Flags returns InstallFlags, and the optional ones that this kernel has.
func Flags() uint64 {
	if RestartsTraps() {
		return InstallFlags | restartBeforeReceive
	}
	return InstallFlags
}

// Len returns the number of instructions.
func (f Filter) Len() uint16 { return uint16(len(f) / unix.SizeofSockFilter) }

// Install puts the filter on the calling thread, which must be locked and have no_new_privs, and
// returns its listener. Trapped calls wait until someone serves that.
func (f Filter) Install() (listener int, err error) {
	if f.Len() == 0 {
		return -1, errors.New("the seccomp filter is empty")
	}
	program := unix.SockFprog{Len: f.Len(), Filter: (*unix.SockFilter)(unsafe.Pointer(&f[0]))}
	fd, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, uintptr(Flags()), uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return -1, InstallError(errno)
	}
	return int(fd), nil
}

// InstallError explains why the kernel refused a filter.
func InstallError(errno unix.Errno) error {
	switch errno {
	case unix.EBUSY:
		return errors.New("the process already has a seccomp listener, and can have only one; " +
			"leave the sandbox or container that added it (on WSL2, turn off mirrored networking)")
	case unix.EINVAL, unix.ENOSYS:
		return errors.New("the kernel refused the seccomp filter; agentd needs Linux 6.1 or later with CONFIG_SECCOMP_FILTER")
	}
	return fmt.Errorf("install the seccomp filter: %w", errno)
}
