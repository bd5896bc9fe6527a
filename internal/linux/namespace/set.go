package namespace

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/linux/rawfd"
)

// Set holds a mount, a network and an IPC namespace open. A nil Set stands for the daemon's own.
type Set struct {
	Mounts, Network, IPC *os.File
}

// Open takes hold of a thread's namespaces.
func Open(tid int) (*Set, error) { return OpenWithMounts(tid, proc.Path(tid, "ns/mnt")) }

// OpenWithMounts is Open with the mount namespace that another link of /proc leads to.
func OpenWithMounts(tid int, link string) (*Set, error) {
	if err := proc.Hold(); err != nil {
		return nil, err
	}
	mounts, mountsErr := os.Open(link)
	network, networkErr := os.Open(proc.Path(tid, "ns/net"))
	ipc, ipcErr := os.Open(proc.Path(tid, "ns/ipc"))
	s := &Set{mounts, network, ipc}
	if err := errors.Join(mountsErr, networkErr, ipcErr); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close lets go of the namespaces. Whatever uses them afterwards fails.
func (s *Set) Close() {
	if s != nil {
		s.Mounts.Close()
		s.Network.Close()
		s.IPC.Close()
	}
}

// Are reports whether these are the namespaces of a place.
func (s *Set) Are(p Place) bool {
	is := func(file *os.File, number uint64) bool {
		var stat unix.Stat_t
		err := rawfd.Use(file, func(fd int) error { return unix.Fstat(fd, &stat) })
		return err == nil && stat.Ino == number
	}
	return is(s.Mounts, p.Mounts) && is(s.Network, p.Network) && is(s.IPC, p.IPC)
}

func join(namespace *os.File, kind int) error {
	return os.NewSyscallError("setns", rawfd.Use(namespace, func(fd int) error { return unix.Setns(fd, kind) }))
}

// OnThread runs work on a thread that ends with it, so that what work does to the thread goes no further.
func OnThread(work func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		done <- work()
	}()
	return <-done
}

// Enter moves the calling thread to the root of the mount namespace, and ties the goroutine to that thread for good.
func (s *Set) Enter() error {
	runtime.LockOSThread()
	if s == nil {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return join(s.Mounts, unix.CLONE_NEWNS)
}

// EnterCopy is Enter for a thread that goes where a container's processes lead it, and lacks their device filter. It
// gets a copy of their mounts in which no device opens, and no link of /proc leads back to the daemon's own root.
func (s *Set) EnterCopy() error {
	if err := s.Enter(); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("copy the container's mounts", err)
	}
	restrict := func(path string, attribute uint64) error {
		return unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attribute})
	}
	if err := restrict("/", unix.MOUNT_ATTR_NODEV); err != nil {
		return os.NewSyscallError("close the container's devices", err)
	}
	err := restrict("/proc", unix.MOUNT_ATTR_NOSYMFOLLOW)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) { // nothing is mounted there
		return nil
	}
	return os.NewSyscallError("close the links of the container's /proc", err)
}

// AmongFiles runs work on a thread in the mount namespace. Goroutines that work starts are outside.
func (s *Set) AmongFiles(work func() error) error {
	if s == nil {
		return work()
	}
	return OnThread(func() error {
		if err := s.Enter(); err != nil {
			return fmt.Errorf("enter a mount namespace, which takes CAP_SYS_CHROOT: %w", err)
		}
		return work()
	})
}

// OnNetwork runs work on a thread in the network and the IPC namespace, where the sockets and the processes that it
// makes then stay. Goroutines that work starts are outside.
func (s *Set) OnNetwork(work func() error) error {
	if s == nil {
		return work()
	}
	return OnThread(func() error {
		if err := errors.Join(join(s.Network, unix.CLONE_NEWNET), join(s.IPC, unix.CLONE_NEWIPC)); err != nil {
			return fmt.Errorf("enter a network and an IPC namespace: %w", err)
		}
		return work()
	})
}

// OpenRoot opens the root folder of the mount namespace, and its list of mounts. They are for a helper, which cannot
// start in there: its libraries would be the container's.
func (s *Set) OpenRoot() (folder, mountList *os.File, err error) {
	err = s.AmongFiles(func() (err error) {
		if folder, err = os.OpenFile("/", unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
			return err
		}
		if mountList, err = proc.OpenMountList(); err != nil {
			folder.Close()
		}
		return err
	})
	return folder, mountList, err
}

// CurrentRoot identifies the root folder of the calling thread.
func CurrentRoot() (Root, error) { return rootAt("/") }

// ChangeRoot makes a folder from [Set.OpenRoot] the root of this process, and closes it.
func ChangeRoot(folder int) error {
	defer unix.Close(folder)
	if err := unix.Fchdir(folder); err != nil {
		return fmt.Errorf("go to the container's root folder: %w", err)
	}
	return os.NewSyscallError("chroot", unix.Chroot("."))
}
