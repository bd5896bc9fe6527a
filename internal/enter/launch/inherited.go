package launch

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// inherited is what the command would have of its caller's, had the kernel not reset it for the door, as it does for
// any program that gains capabilities.
type inherited struct {
	Stack       unix.Rlimit
	Personality uintptr
}

// personality sets the calling thread's, and returns the one before.
func personality(next uintptr) (uintptr, unix.Errno) {
	before, _, errno := unix.RawSyscall(unix.SYS_PERSONALITY, next, 0, 0)
	return before, errno
}

func currentInherited() (i inherited) {
	const onlyAsk = 0xffffffff
	_ = unix.Getrlimit(unix.RLIMIT_STACK, &i.Stack) // valid arguments cannot fail
	if current, errno := personality(onlyAsk); errno == 0 {
		i.Personality = current
	}
	return i
}

// restore makes no call that is not needed, since a filter of the caller's may refuse these.
func (i inherited) restore() error {
	now := currentInherited()
	if now.Stack != i.Stack {
		if err := unix.Setrlimit(unix.RLIMIT_STACK, &i.Stack); err != nil {
			return fmt.Errorf("restore the caller's stack limit: %w", err)
		}
	}
	if now.Personality != i.Personality {
		if _, errno := personality(i.Personality); errno != 0 {
			return fmt.Errorf("restore the caller's personality: %w", errno)
		}
	}
	return nil
}
