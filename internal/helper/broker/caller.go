package broker

import (
	"bytes"
	"cmp"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/seccomp"
)

// call is one trap, and what has been fetched or opened to answer it.
type call struct {
	*worker
	seccomp.Trap
	*inForce // one call is judged by one policy
	task     *task
	// identified says that task is known to be the caller, and not an earlier thread with its number.
	identified bool
	traced     bool // by the broker's own tracer
	// onBehalfOf is set where there is no trap, and so no caller to ask.
	onBehalfOf *audit.Actor
	files      []int
	moved      bool // the worker has left its usual folder
	denied     bool // a refusal has been recorded
	// These are set once they are needed; see mirrors.go.
	mirrorsNow mirrors
	changes    []mirroredEntry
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

// release gives up all that the call holds.
func (c *call) release() {
	for _, fd := range c.files {
		unix.Close(fd)
	}
	c.locks.unlock()
	c.guardLock.unlock()
	if c.moved {
		c.moveBack()
	}
	if c.task != nil {
		c.tasks.put(int(c.Thread), c.task)
	}
	c.files = c.files[:0]
	c.task, c.identified = nil, false
	c.denied = false
	c.mirrorsNow, c.changes = nil, nil
}

// fetcher reads the caller's memory and descriptors. After its first error it does nothing.
type fetcher struct {
	*call
	err error
}

// fetch lets do read from the caller, and checks afterwards that the thread id still meant the caller. It has
// CAP_SYS_PTRACE only while it runs, so that the capability does not help the broker into /proc.
func (c *call) fetch(do func(*fetcher)) error {
	defer c.allowTracing(false)
	return c.fetchQuickly(do)
}

// fetchQuickly leaves the capability on, which saves two slow system calls for each trap. It is for
// calls that go on to open nothing in /proc; resolve turns it off before it walks a name.
func (c *call) fetchQuickly(do func(*fetcher)) error {
	err := c.fetchUnconfirmed(do)
	return cmp.Or(c.confirm(), err)
}

// fetchUnconfirmed may have read a stranger, if the caller was killed and its number given out again.
func (c *call) fetchUnconfirmed(do func(*fetcher)) error {
	f := fetcher{call: c}
	c.allowTracing(true)
	do(&f)
	if !c.trustsMounts() {
		c.allowTracing(false)
	}
	return f.err
}

// confirm fails unless the caller still waits, and so all that was fetched was its own.
func (c *call) confirm() error {
	if !c.listener.Waiting(c.ID()) {
		return unix.ESRCH
	}
	return nil
}

func (w *worker) allowTracing(on bool) {
	if w.tracing != on {
		w.tracing = on
		w.mustSetTracing(on)
	}
}

func (b *broker) mustSetTracing(on bool) {
	if err := b.setTracing(on); err != nil {
		panic(fmt.Errorf("capset: %w", err)) // the sandbox ends with its broker
	}
}

// errorOf returns the error of a raw system call.
func errorOf(_, _ uintptr, errno unix.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

// fail sets the error, unless there is one already.
func (f *fetcher) fail(err error) { f.err = cmp.Or(f.err, err) }

func (f *fetcher) transfer(number uintptr, address uint64, buf []byte) {
	if f.err != nil || len(buf) == 0 {
		return
	}
	local := unix.Iovec{Base: &buf[0], Len: uint64(len(buf))}
	remote := unix.RemoteIovec{Base: uintptr(address), Len: len(buf)}
	n, _, errno := unix.Syscall6(number, uintptr(f.Thread),
		uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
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
	if size > limit {
		f.fail(tooBig)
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

// write copies bytes into the caller's memory, which must not be a successor's.
func (f *fetcher) write(address uint64, buf []byte) {
	if f.listener.Waiting(f.ID()) {
		f.transfer(unix.SYS_PROCESS_VM_WRITEV, address, buf)
	}
}

// caller makes c.task the calling task, as it is now.
func (f *fetcher) caller() {
	if f.identified || f.err != nil {
		return
	}
	if t := f.cachedTask(); t == nil || t.readExe(f.buf[:]) != nil {
		if t != nil {
			t.close()
		}
		f.task, f.err = openTask(int(f.Thread), f.container.Depth, f.buf[:])
	}
	f.identified = f.err == nil
}

func (c *call) cachedTask() *task {
	if c.task == nil {
		c.task = c.tasks.take(int(c.Thread))
	}
	return c.task
}

// openThrough opens something of the caller's through its task. A cached task needs no check first: if it is an
// earlier thread's, the open fails.
func (f *fetcher) openThrough(open func(*task) (int, error)) (fd int) {
	if f.err != nil {
		return noFD
	}
	if t := f.cachedTask(); t != nil && !f.identified {
		if fd, err := f.keep(open(t)); err == nil {
			return fd
		}
	}
	f.caller()
	if f.err == nil {
		fd, f.err = f.keep(open(f.task))
	}
	return fd
}

// file copies one of the caller's descriptors.
func (f *fetcher) file(number int) int {
	if t := f.cachedTask(); t != nil && t.pidfdOfProcess {
		f.caller()
	}
	return f.openThrough(func(t *task) (int, error) { return unix.PidfdGetfd(t.pidfd, number, 0) })
}

// folder opens what a relative name given with this descriptor starts from.
func (f *fetcher) folder(number int) int {
	if number != unix.AT_FDCWD {
		return f.file(number)
	}
	return f.openThrough(func(t *task) (int, error) { return unix.Openat(t.dir, "cwd", pathOnly, 0) })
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
	if n.text == "" && !empty {
		f.fail(unix.ENOENT)
	}
	if n.text == "" || n.text[0] != '/' {
		n.start = f.folder(dir)
	}
	return n
}

// nameFromHere is name for a call that needs no descriptor for the caller's working folder. The worker
// moves there instead, which is half the cost, and the name starts from AT_FDCWD.
func (f *fetcher) nameFromHere(a at) name {
	if f.contained || a.dir != cwd && f.int(a.dir) != unix.AT_FDCWD {
		return f.name(a, 0)
	}
	n := name{f.string(f.Args[a.name]), unix.AT_FDCWD}
	switch {
	case f.err != nil:
	case n.text == "":
		f.err = unix.ENOENT
	case n.text[0] != '/':
		f.moved = true
		f.err = unix.Chdir(proc.Path(int(f.Thread), "cwd"))
	}
	return n
}

// nameOf is name for a path that is no argument of its own: a socket's, or one that a program's file holds.
func (c *call) nameOf(text string) (name, error) {
	n := name{text, unix.AT_FDCWD}
	if text[0] == '/' {
		return n, nil
	}
	err := c.fetch(func(f *fetcher) { n.start = f.folder(unix.AT_FDCWD) })
	return n, err
}

// identify returns the calling task, fetching it if need be.
func (c *call) identify() (*task, error) {
	if c.identified {
		return c.task, nil
	}
	err := c.fetch(func(f *fetcher) { f.caller() })
	return c.task, err
}
