// Package namespace tells where a process stands, and takes the daemon's threads there. A sandbox's view and a
// container are both such a place: one that the daemon has made, and one that it has found.
package namespace

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// Place identifies the namespaces and the root folder of a thread. The kernel gives a namespace's number to another
// once it has ended.
type Place struct {
	User    uint64 `json:"user"`
	Mounts  uint64 `json:"mounts"`
	PIDs    uint64 `json:"pids"`
	Network uint64 `json:"network"`
	IPC     uint64 `json:"ipc"`
	Root    Root   `json:"root"`
}

// Root identifies a root folder. The same folder on another mount, such as a read-only one, is another root.
type Root struct {
	Mount  uint64 `json:"mount"`
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
}

// Own returns the place where this program started.
var Own = sync.OnceValues(func() (Place, error) { return Of(os.Getpid()) })

// Of returns the place of a thread. It waits for no file system.
func Of(tid int) (p Place, err error) {
	for name, number := range map[string]*uint64{
		"user": &p.User, "mnt": &p.Mounts, "pid": &p.PIDs, "net": &p.Network, "ipc": &p.IPC,
	} {
		if *number, err = numberOf(tid, name); err != nil {
			return p, err
		}
	}
	p.Root, err = rootAt(proc.Path(tid, "root"))
	return p, err
}

func numberOf(tid int, name string) (uint64, error) {
	var stat unix.Stat_t
	link := proc.Path(tid, "ns/"+name)
	if err := unix.Stat(link, &stat); err != nil {
		return 0, &os.PathError{Op: "stat", Path: link, Err: err}
	}
	return stat.Ino, nil
}

func rootAt(path string) (Root, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_INO|unix.STATX_MNT_ID, &stat)
	if err != nil {
		return Root{}, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return Root{stat.Mnt_id, unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}, nil
}

func (r Root) isFolderOf(other Root) bool { return r.Device == other.Device && r.Inode == other.Inode }

// Differs names a part in which p is not other, or returns "". IPC is left out: the broker leaves the objects of
// another such namespace to the kernel.
func (p Place) Differs(other Place) string {
	switch {
	case p.User != other.User:
		return "user namespace"
	case p.Mounts != other.Mounts:
		return "mount namespace"
	case p.PIDs != other.PIDs:
		return "pid namespace"
	case p.Network != other.Network:
		return "network namespace"
	case !p.Root.isFolderOf(other.Root):
		return "root folder"
	}
	return ""
}
