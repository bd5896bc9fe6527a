package identity

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/namespace"
)

// RootCapabilities are those that a sandbox of root's keeps. None reaches past the policy.
const RootCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER |
	1<<unix.CAP_NET_BIND_SERVICE

// KeptCapabilities returns which of its permitted capabilities a process of this user keeps in a sandbox.
func KeptCapabilities(uid, permitted uint32) uint32 {
	if uid != 0 {
		return 0
	}
	return permitted & RootCapabilities
}

// capabilities are a thread's: the first 32, and the rest.
type capabilities [2]unix.CapUserData

func header() *unix.CapUserHeader {
	return &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
}

func getCapabilities() (capabilities, error) {
	var c capabilities
	err := unix.Capget(header(), &c[0])
	return c, err
}

func (c capabilities) set() error { return unix.Capset(header(), &c[0]) }

// NoNewPrivileges keeps the calling thread, and all that it starts, from gaining privileges by an exec.
func NoNewPrivileges() error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	return nil
}

// HideMemory keeps the user's other processes from tracing this one or reading its memory, until its next exec.
func HideMemory() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }

// LimitThread takes from the calling thread, for good, all capabilities but kept and those that [User.Do] needs.
func LimitThread(kept uint32) error {
	own, err := getCapabilities()
	if err != nil {
		return err
	}
	kept = (kept | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID) & own[0].Permitted
	return capabilities{{Effective: kept, Permitted: kept}}.set()
}

// Restrict leaves the calling thread with no_new_privs and only its [KeptCapabilities]. The root of a user namespace is
// an ordinary user to the host, and keeps none.
func Restrict() error {
	if err := NoNewPrivileges(); err != nil {
		return err
	}
	own, err := getCapabilities()
	if err == nil {
		kept := KeptCapabilities(uint32(os.Getuid()), own[0].Permitted)
		if kept != 0 && namespace.MapsIDs() {
			kept = 0
		}
		err = capabilities{{Effective: kept, Permitted: kept}}.set()
	}
	if err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return nil
}

// Remote is a stopped thread of another process. It keeps its first error, and does nothing after that.
type Remote interface {
	Call(what string, number uint64, args ...uint64) uint64
	Write(address uint64, data []byte)
}

// RestrictRemote is [Restrict] for a thread with this uid and these permitted capabilities. It overwrites 32 bytes of
// the thread's memory at scratch.
func RestrictRemote(thread Remote, uid uint32, permitted, scratch uint64) {
	thread.Call("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	if permitted == 0 {
		return
	}
	kept := KeptCapabilities(uid, uint32(permitted))
	const headerSize = 8
	data, _ := binary.Append(nil, binary.NativeEndian, header()) // structs of numbers always encode
	data, _ = binary.Append(data, binary.NativeEndian, capabilities{{Effective: kept, Permitted: kept}})
	thread.Write(scratch, data)
	thread.Call("drop capabilities", unix.SYS_CAPSET, scratch, scratch+headerSize)
}
