package bpf

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf/obj"
)

// Exits knows which sandbox a process was in, for some time after it has gone.
type Exits struct{ sandboxes *ebpf.Map }

// OpenExits returns a descriptor that can only read them, for another process's [ExitsFrom].
func (k *Kernel) OpenExits() (*os.File, error) {
	m, err := ebpf.LoadPinnedMap(filepath.Join(k.pins, obj.TraceMapExited), &ebpf.LoadPinOptions{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer m.Close()
	fd, err := unix.FcntlInt(uintptr(m.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), obj.TraceMapExited), nil
}

// ExitsFrom takes over such a descriptor. Call it as root; the result needs no privilege.
func ExitsFrom(fd int) (Exits, error) {
	m, err := ebpf.NewMapFromFD(fd)
	return Exits{m}, err
}

// SandboxOf returns the id of the sandbox's cgroup, or 0 if the process was in none.
func (e Exits) SandboxOf(pid int) (cgroup uint64, _ error) {
	if err := e.sandboxes.Lookup(uint32(pid), &cgroup); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return 0, err
	}
	return cgroup, nil
}
