package broker

import (
	"bytes"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/seccomp"
)

// call is one trap, and what has been fetched or opened to answer it.
type call struct {
	*worker
	seccomp.Trap
	*inForce // one call is judged by one policy
	task     *task
	files    []int
}

func (c *call) int(arg int) int { return int(int32(c.Args[arg])) }

func (c *call) mode(arg int) uint32 { return uint32(uint16(c.Args[arg])) }

// keep passes on the result of an open, and closes the descriptor when the call is over.
func (c *call) keep(fd int, err error) (int, error) {
	if err == nil {
		c.files = append(c.files, fd)
	}
	return fd, err
}

func (c *call) release() {
	for _, fd := range c.files {
		unix.Close(fd)
	}
	if c.task != nil {
		c.tasks.put(int(c.Thread), c.task)
	}
	c.files, c.task = c.files[:0], nil
}

// fetcher reads the caller's memory and descriptors. After its first error it does nothing.
type fetcher struct {
	*call
	err error
}

// fetch is the only place where the broker has CAP_SYS_PTRACE, so that the capability never helps
// it to open anything. It checks afterwards that the thread id still meant the caller.
func (c *call) fetch(do func(*fetcher)) error {
	f := fetcher{call: c}
	setTracing(c.uid, true)
	do(&f)
	setTracing(c.uid, false)
	if !c.listener.Waiting(c.ID()) {
		return unix.ESRCH
	}
	return f.err
}

func (f *fetcher) transfer(number uintptr, address uint64, buf []byte) {
	if f.err != nil || len(buf) == 0 {
		return
	}
	local := unix.Iovec{Base: &buf[0], Len: uint64(len(buf))}
	remote := unix.RemoteIovec{Base: uintptr(address), Len: len(buf)}
	n, _, errno := unix.Syscall6(number, uintptr(f.Thread), uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	if errno != 0 {
		f.err = errno
	} else if int(n) < len(buf) {
		f.err = unix.EFAULT
	}
}

func (f *fetcher) read(address uint64, buf []byte) {
	f.transfer(unix.SYS_PROCESS_VM_READV, address, buf)
}

// bytes copies size bytes, or fails with tooBig if that is more than limit.
func (f *fetcher) bytes(address, size, limit uint64, tooBig unix.Errno) []byte {
	if size > limit && f.err == nil {
		f.err = tooBig
	}
	if f.err != nil {
		return nil
	}
	buf := make([]byte, size)
	f.read(address, buf)
	return buf
}

// memory returns the bytes of a value that holds no pointer.
func memory[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

// string copies a C string shorter than PATH_MAX, never reading past the page that it ends in.
func (f *fetcher) string(address uint64) string {
	const first, page = 256, 4096
	for have := 0; f.err == nil; {
		if have == len(f.buf) {
			f.err = unix.ENAMETOOLONG
			break
		}
		at := address + uint64(have)
		part := f.buf[have:min(len(f.buf), have+int(page-at%page), max(first, have*page))]
		f.read(at, part)
		if end := bytes.IndexByte(part, 0); end >= 0 && f.err == nil {
			return string(f.buf[:have+end])
		}
		have += len(part)
	}
	return ""
}

// caller returns the calling task.
func (f *fetcher) caller() *task {
	if f.task == nil && f.err == nil {
		f.task, f.err = f.tasks.take(int(f.Thread), f.buf[:])
	}
	if f.task == nil {
		return &task{dir: -1, pidfd: -1}
	}
	return f.task
}

// file copies one of the caller's descriptors.
func (f *fetcher) file(number int) (fd int) {
	if t := f.caller(); f.err == nil {
		fd, f.err = f.keep(unix.PidfdGetfd(t.pidfd, number, 0))
	}
	return fd
}

// folder opens what a relative name given with this descriptor starts from.
func (f *fetcher) folder(number int) (fd int) {
	if number != unix.AT_FDCWD {
		return f.file(number)
	}
	if t := f.caller(); f.err == nil {
		fd, f.err = f.keep(unix.Openat(t.dir, "cwd", unix.O_PATH|unix.O_CLOEXEC, 0))
	}
	return fd
}

// name is a path as the caller gave it.
type name struct {
	text  string
	start int // a descriptor, if text is relative
}

// name copies a path. An empty one means the descriptor itself, if flags has AT_EMPTY_PATH.
func (f *fetcher) name(a at, flags int) name {
	dir, empty := unix.AT_FDCWD, flags&unix.AT_EMPTY_PATH != 0
	if a.dir != cwd {
		dir = f.int(a.dir)
	}
	n := name{start: unix.AT_FDCWD}
	if f.Args[a.name] != 0 || !empty {
		n.text = f.string(f.Args[a.name])
	}
	if n.text == "" && !empty && f.err == nil {
		f.err = unix.ENOENT
	}
	if n.text == "" || n.text[0] != '/' {
		n.start = f.folder(dir)
	}
	return n
}

// identify returns the calling task, fetching it if need be.
func (c *call) identify() (*task, error) {
	if c.task != nil {
		return c.task, nil
	}
	err := c.fetch(func(f *fetcher) { f.caller() })
	return c.task, err
}

// adoptUmask gives the worker the caller's umask, so that the kernel applies it, or a default ACL
// in its place. Trapping umask(2) would be quicker, but its callers do not expect EINTR.
func (c *call) adoptUmask() error {
	t, err := c.identify()
	if err != nil {
		return err
	}
	mask, err := t.umask(c.buf[:])
	if err == nil && mask != c.umask {
		c.umask = mask
		unix.Umask(mask)
	}
	return err
}

// record queues an event about the caller.
func (c *call) record(facts audit.Facts) {
	facts.Layer, facts.Process = "broker", audit.Actor{PID: int(c.Thread), UID: c.uid}
	if facts.Kind == audit.Syscall {
		facts.Layer = "seccomp"
	}
	if t, err := c.identify(); err == nil {
		facts.Process.PID, facts.Process.PPID, facts.Process.Exe = t.pid, t.ppid, t.exe
	}
	c.events.Add(facts)
}
