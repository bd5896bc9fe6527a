package proc

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Under another root folder, /proc has other numbers, and may be anything. This file keeps the first one in reach.

// prefix is what this package's paths start with.
var prefix = "/proc/"

var held = sync.OnceValues(func() (int, error) {
	fd, err := unix.Open("/proc", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return fd, os.NewSyscallError("open /proc", err)
})

// Hold must be called before any thread gets another root folder.
func Hold() error {
	_, err := held()
	return err
}

// MoveIn makes the held /proc the working folder, and this package's paths relative to that. It is for a process that
// has changed its root, before it starts any goroutine. No thread may use such a path while it is in another folder.
func MoveIn() error {
	prefix = "./"
	return MoveBack()
}

// MoveBack returns a thread to where [MoveIn] had left it.
func MoveBack() error {
	fd, err := held()
	if err != nil {
		return err
	}
	return os.NewSyscallError("go to /proc", unix.Fchdir(fd))
}

// OpenMountList opens the calling thread's mountinfo, for [ReadMounts].
func OpenMountList() (*os.File, error) {
	folder, err := held()
	if err != nil {
		return nil, err
	}
	fd, err := unix.Openat(folder, "thread-self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open the list of mounts", err)
	}
	return os.NewFile(uintptr(fd), "mountinfo"), nil
}
