package seccomp

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Listener is the descriptor on which a filter's traps arrive. Its methods make the ioctls
// directly: they are on the path of every trapped call, where cgo and allocation would show.
type Listener int

// Trap is a call that waits for an answer. Its layout is that of struct seccomp_notif.
type Trap struct {
	id     uint64
	Thread uint32
	_      uint32
	Number int32
	arch   uint32
	_      uint64
	Args   Args
}

// Native reports whether the call is of this architecture's own ABI.
func (t *Trap) Native() bool {
	arch := uint32(unix.AUDIT_ARCH_X86_64)
	if runtime.GOARCH == "arm64" {
		arch = unix.AUDIT_ARCH_AARCH64
	}
	return t.arch == arch && uint32(t.Number) <= newestCall
}

// ID identifies the trap to [Listener.Waiting].
func (t *Trap) ID() uint64 { return t.id }

func (l Listener) ioctl(request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}

// PreferSameCPU makes caller and listener wake each other on one CPU, which is several times
// quicker. Kernels before 6.6 cannot, and lose nothing but speed.
func (l Listener) PreferSameCPU() {
	_ = unix.IoctlSetInt(int(l), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
}

// Receive waits for a trap. It fails with ENOENT if the caller has gone meanwhile.
func (l Listener) Receive(t *Trap) error {
	*t = Trap{}
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(t))
}

// Waiting reports whether the caller still waits, and so whether what was read through its thread
// id was really its own.
func (l Listener) Waiting(id uint64) bool {
	_, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_ID_VALID,
		uintptr(unsafe.Pointer(&id)))
	return errno == 0
}

type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

func (l Listener) send(r response) error {
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r))
}

// Return ends the call with a result, or with errno if that is not 0.
func (l Listener) Return(t *Trap, value int, errno unix.Errno) error {
	return l.send(response{id: t.id, value: int64(value), errno: -int32(errno)})
}

// Continue lets the kernel make the call. It reads the caller's memory and descriptors anew, so
// this is sound only if nothing that they could have become would be harmful.
func (l Listener) Continue(t *Trap) error {
	return l.send(response{id: t.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// AddFile gives the caller a copy of fd, and returns its number there. The caller still waits.
func (l Listener) AddFile(t *Trap, fd int, closeOnExec bool) (int, error) {
	return l.add(addition{id: t.id, source: uint32(fd)}, closeOnExec)
}

// SetFile is AddFile with a chosen number. Any file that has it is closed.
func (l Listener) SetFile(t *Trap, fd, number int, closeOnExec bool) (int, error) {
	add := addition{id: t.id, flags: unix.SECCOMP_ADDFD_FLAG_SETFD, source: uint32(fd), number: uint32(number)}
	return l.add(add, closeOnExec)
}

// addition is struct seccomp_notif_addfd.
type addition struct {
	id                              uint64
	flags, source, number, newFlags uint32
}

func (l Listener) add(add addition, closeOnExec bool) (int, error) {
	if closeOnExec {
		add.newFlags = unix.O_CLOEXEC
	}
	for {
		number, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_ADDFD,
			uintptr(unsafe.Pointer(&add)))
		if errno == 0 {
			return int(number), nil
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}
