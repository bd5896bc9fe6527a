package seccomp

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Probe says why the kernel would refuse every [Filter], if it would. It installs nothing.
func Probe() error {
	// The kernel checks the flags before it reads the program, and there is none to read.
	try := func(flags uintptr) unix.Errno {
		_, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, 0)
		return errno
	}
	if errno := try(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER); errno != unix.EFAULT {
		return fmt.Errorf("the kernel takes no seccomp filter with a listener (%w); "+
			"use Linux 6.1 or later with CONFIG_SECCOMP_FILTER", errno)
	}
	if try(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) != unix.EFAULT {
		return errors.New("the kernel's seccomp lacks WAIT_KILLABLE_RECV, as RHEL 9's does, " +
			"so a signal could make a call happen twice; use Linux 6.1 or later")
	}
	return nil
}
