package proc

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// LeaveKeyring gives the calling thread an empty session keyring, and ties the goroutine to that thread
// for good. A session keyring outlasts a change of uid and an exec, so a user's program would otherwise
// possess the keys of whoever started agentd, and share them with every other user's.
func LeaveKeyring() error {
	runtime.LockOSThread()
	_, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	// These mean that there are no keyrings, or that a filter, which is inherited too, refuses the call.
	if err != nil && !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("leave agentd's session keyring: %w", err)
	}
	return nil
}
