package identity

import (
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// AllThreads makes a system call on every thread, which Go cannot in a program with cgo. It is libcap's psx.Syscall6,
// passed in so that only the programs that need psx link it.
type AllThreads func(number, a1, a2, a3, a4, a5, a6 uintptr) (r1, r2 uintptr, errno syscall.Errno)

func (all AllThreads) call(number, a1, a2 uintptr) error {
	if _, _, errno := all(number, a1, a2, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// restrict leaves every thread with c and no_new_privs, and hides the process's memory.
func (all AllThreads) restrict(c capabilities) error {
	// The addresses pass as numbers through a function value, so only pinning keeps them valid.
	var pinner runtime.Pinner
	defer pinner.Unpin()
	h := header()
	pinner.Pin(h)
	pinner.Pin(&c)
	if err := all.call(unix.SYS_CAPSET, uintptr(unsafe.Pointer(h)), uintptr(unsafe.Pointer(&c))); err != nil {
		return err
	}
	if err := all.call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1); err != nil {
		return err
	}
	return HideMemory()
}

// ProcGroup is the group to which a view's /proc shows every process. Brokers are in it, since they must see callers
// that are not dumpable. No system gives out such an id.
const ProcGroup = 1<<31 - 2

// Broker is who a broker runs as. It is started as root, with the user's groups.
type Broker struct {
	// Own is its real and saved uid, and UID the user's.
	Own, UID uint32
	// Capabilities are those of the sandbox's caller, which may have dropped some.
	Capabilities uint32
}

// capabilities returns those that the sandbox has, and CAP_SYS_PTRACE, which is effective only while tracing.
func (b Broker) capabilities(tracing bool) capabilities {
	const ptrace = 1 << unix.CAP_SYS_PTRACE
	kept := KeptCapabilities(b.UID, b.Capabilities)
	c := capabilities{{Effective: kept, Permitted: kept | ptrace}}
	if tracing {
		c[0].Effective |= ptrace
	}
	return c
}

// Become turns every thread from root into the broker.
func (b Broker) Become(all AllThreads) error {
	if err := all.call(unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1); err != nil {
		return err
	}
	if err := syscall.Setresuid(int(b.Own), int(b.UID), int(b.Own)); err != nil {
		return err
	}
	return all.restrict(b.capabilities(false))
}

// SetTracing raises or lowers CAP_SYS_PTRACE on the calling thread.
func (b Broker) SetTracing(on bool) error { return b.capabilities(on).set() }

// BecomeProxy turns every thread from root into the user's proxy, whose real and saved uid is own. Neither it nor
// the commands that it starts leave a core.
func (u User) BecomeProxy(own uint32, all AllThreads) error {
	if err := syscall.Setgroups(u.groups()); err != nil {
		return err
	}
	if err := syscall.Setresgid(int(u.GID), int(u.GID), int(u.GID)); err != nil {
		return err
	}
	if err := syscall.Setresuid(int(own), int(u.UID), int(own)); err != nil {
		return err
	}
	if err := all.restrict(capabilities{}); err != nil {
		return err
	}
	return unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
}

// DropOwnUID makes a child of the proxy the user alone, and leaves the keyring, before it executes a credential's
// command. With the proxy's real uid that could signal brokers.
func DropOwnUID() error {
	user := os.Geteuid()
	if err := syscall.Setresuid(user, user, user); err != nil {
		return err
	}
	return LeaveKeyring()
}
