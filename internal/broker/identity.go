package broker

// #cgo CFLAGS: -Wall -Werror
// int interrupt_with(int signal);
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/launch"
)

const (
	identityVariable = "AGENTD_BROKER_IDENTITY" // read by identity.c
	interruptSignal  = unix.Signal(40)          // a real-time signal that neither libc nor Go uses
)

// capabilities returns those that a sandbox of this user has, and so its broker too.
func capabilities(uid uint32) uint32 {
	if uid == 0 {
		return launch.RootCapabilities
	}
	return 0
}

func checkIdentity() error {
	if real, effective, saved := unix.Getresuid(); real == effective || real == 0 || saved != real {
		return errors.New("a broker is started by agentd, not by hand")
	}
	if failed, err := C.interrupt_with(C.int(interruptSignal)); failed != 0 {
		return fmt.Errorf("sigaction: %w", err)
	}
	return nil
}

// setTracing raises or lowers CAP_SYS_PTRACE on the calling thread.
func setTracing(uid uint32, on bool) {
	const ptrace = 1 << unix.CAP_SYS_PTRACE
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := [2]unix.CapUserData{{Effective: capabilities(uid), Permitted: capabilities(uid) | ptrace}}
	if on {
		sets[0].Effective |= ptrace
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
		panic(fmt.Errorf("capset: %w", errno)) // the sandbox ends with its broker
	}
}
