package broker

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/agentd/agentd/internal/helper/restart"
)

const (
	identityVariable = "AGENTD_BROKER_IDENTITY" // the broker's own uid, the user's, and rootCapabilities
	interruptSignal  = unix.Signal(40)          // a real-time signal that Go catches and ignores

	keptByRoot = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_NET_BIND_SERVICE
)

// rootCapabilities are those of a sandbox of root's, whose caller may have dropped some. It is set once, at the start.
var rootCapabilities uint32

// capabilities returns the sets of a broker: those that a sandbox of this user has, and
// CAP_SYS_PTRACE, which is effective only while tracing.
func capabilities(uid uint32, tracing bool) (sets [2]unix.CapUserData) {
	const ptrace = 1 << unix.CAP_SYS_PTRACE
	if uid == 0 {
		sets[0].Effective = rootCapabilities & keptByRoot
	}
	if sets[0].Permitted = sets[0].Effective | ptrace; tracing {
		sets[0].Effective |= ptrace
	}
	return sets
}

// takeIdentity turns root into a broker, and returns the user. The effective uid is the user's, for
// files. The real and saved ones are not, or the sandbox could signal the broker and set its limits.
// Each thread has an identity of its own. psx reaches them all, which Go cannot in a program with cgo.
func takeIdentity() (user uint32, err error) {
	var own uint32
	_, err = fmt.Sscan(os.Getenv(identityVariable), &own, &user, &rootCapabilities)
	if err != nil || own == 0 || own == user {
		return 0, errors.New("a broker is started by agentd, not by hand")
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, capabilities(user, false)
	if err := errors.Join(
		failure(psx.Syscall3(unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1, 0)),
		syscall.Setresuid(int(own), int(user), int(own)),
		failure(psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0)),
		failure(psx.Syscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0)),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
	); err != nil {
		return 0, fmt.Errorf("become uid %d: %w", user, err)
	}
	return user, nil
}

// setTracing raises or lowers CAP_SYS_PTRACE on the calling thread.
func setTracing(uid uint32, on bool) {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, capabilities(uid, on)
	if _, _, errno := unix.RawSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
		panic(fmt.Errorf("capset: %w", errno)) // the sandbox ends with its broker
	}
}

// letInterrupt makes interruptSignal end a blocking call with EINTR. Go would have the call restarted.
func letInterrupt() error {
	var action restart.Action
	if err := failure(unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(interruptSignal), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)); err != nil {
		return err
	}
	action.Flags &^= restart.Flag
	return failure(unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(interruptSignal), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0))
}
