// Package sysv finds System V's shared memory, semaphores and message queues, in the caller's IPC namespace.
package sysv

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Kind is a kind of object, as /proc/sysvipc and the system calls spell it. Each has ids of its own.
type Kind string

// The kinds.
const (
	Memory     Kind = "shm"
	Semaphores Kind = "sem"
	Messages   Kind = "msg"
)

const ipcInfo = 3

// kinds has each kind's name for people, and its commands that take a place in the kernel's table rather than an id.
var kinds = map[Kind]struct {
	name                string
	stat, info, statAny int
}{
	Memory:     {"shared memory", 13, 14, 15},
	Semaphores: {"semaphore set", 18, 19, 20},
	Messages:   {"message queue", 11, 12, 13},
}

// Lists reports whether a command of the kind's control call tells only what /proc tells everyone.
func (k Kind) Lists(command int) bool {
	c := kinds[k]
	return command == ipcInfo || command == c.stat || command == c.info || command == c.statAny
}

// Object is one segment, set or queue.
type Object struct {
	Kind Kind
	ID   int
}

func (o Object) String() string { return fmt.Sprintf("%s %d", kinds[o.Kind].name, o.ID) }

// Exists needs no permission. The kernel takes an id for its place in the table, and answers with the id that is there.
func (o Object) Exists() bool {
	var status [256]byte
	var found uintptr
	var errno unix.Errno
	id, command := uintptr(o.ID), uintptr(kinds[o.Kind].statAny)
	switch o.Kind {
	case Memory:
		found, _, errno = unix.Syscall(unix.SYS_SHMCTL, id, command, uintptr(unsafe.Pointer(&status)))
	case Semaphores:
		found, _, errno = unix.Syscall6(unix.SYS_SEMCTL, id, 0, command, uintptr(unsafe.Pointer(&status)), 0, 0)
	case Messages:
		found, _, errno = unix.Syscall(unix.SYS_MSGCTL, id, command, uintptr(unsafe.Pointer(&status)))
	}
	if errno != 0 {
		return errno != unix.EINVAL && errno != unix.EIDRM
	}
	return found == id
}

// Get is shmget, semget or msgget. A queue has no size.
func (k Kind) Get(key int, size uint64, flags int) (Object, error) {
	var id uintptr
	var errno unix.Errno
	switch k {
	case Memory:
		id, _, errno = unix.Syscall(unix.SYS_SHMGET, uintptr(key), uintptr(size), uintptr(flags))
	case Semaphores:
		id, _, errno = unix.Syscall(unix.SYS_SEMGET, uintptr(key), uintptr(size), uintptr(flags))
	case Messages:
		id, _, errno = unix.Syscall(unix.SYS_MSGGET, uintptr(key), uintptr(flags), 0)
	}
	if errno != 0 {
		return Object{}, errno
	}
	return Object{k, int(id)}, nil
}
