package bpf

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// pidNamespace tells the programs by which of a process's numbers to report it.
type pidNamespace struct {
	// level is how many namespaces lie above it.
	level uint32
	inode uint32
}

// ownPidNamespace has a program find the level, since a namespace's own /proc hides what lies above it.
func ownPidNamespace(types *btf.Cache) (pidNamespace, error) {
	var stat unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &stat); err != nil {
		return pidNamespace{}, err
	}
	var objects pidsObjects
	if err := loadPidsObjects(&objects, &ebpf.CollectionOptions{Cache: types}); err != nil {
		return pidNamespace{}, err
	}
	defer objects.Close()
	level, err := objects.OwnLevel.Run(&ebpf.RunOptions{})
	return pidNamespace{level: level, inode: uint32(stat.Ino)}, err
}
