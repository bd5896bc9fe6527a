package proc

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ExitStatus returns how the process with that StatStartTime has ended, and leaves it for its parent to reap.
// There is no status before all its threads have begun to exit, which the caller must know, nor once it is reaped.
func ExitStatus(pid int, started uint64) (status unix.WaitStatus, ok bool) {
	const statExitCode, exiting = 52, 0x4 // PF_EXITING
	flags, flagsErr := Stat(pid, StatFlags)
	code, codeErr := Stat(pid, statExitCode)
	// A reader who may not trace the process is refused this link, but is shown an exit code of 0.
	_, traceErr := os.Readlink(Path(pid, "ns/user"))
	// This comes last, so that all the rest was of the same process.
	now, startErr := Stat(pid, StatStartTime)
	if errors.Join(flagsErr, codeErr, traceErr, startErr) != nil || now != started || flags&exiting == 0 {
		return 0, false
	}
	return unix.WaitStatus(code), true
}
