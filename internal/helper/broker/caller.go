package broker

import (
	"bytes"
	"cmp"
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
	files      []int
	moved      bool // the worker has left the root folder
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
	c.locks.unlock()
	if c.moved {
		c.moved = false
		_ = unix.Chdir("/") // it only keeps the worker from holding a mount busy
	}
	if c.task != nil {
		c.tasks.put(int(c.Thread), c.task)
	}
	c.files, c.task, c.identified = c.files[:0], nil, false
}

// fetcher reads the caller's memory and descriptors. After its first error it does nothing.
type fetcher struct {
	*call
	err error
}

// fetch has CAP_SYS_PTRACE only while it runs, so that the capability does not help the broker into
// /proc. It checks afterwards that the thread id still meant the caller.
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
		setTracing(w.uid, on)
	}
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
		f.task, f.err = openTask(int(f.Thread), f.buf[:])
	}
	f.identified = f.err == nil
}

func (c *call) cachedTask() *task {
	if c.task == nil {
		c.task = c.tasks.take(int(c.Thread))
	}
	return c.task
}

// openThrough opens something of the caller's through its task. That fails for a thread that has ended,
// so a cached task is tried unchecked.
func (f *fetcher) openThrough(open func(*task) (int, error)) (fd int) {
	if f.err != nil {
		return none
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
	if n.text == "" && !empty && f.err == nil {
		f.err = unix.ENOENT
	}
	if n.text == "" || n.text[0] != '/' {
		n.start = f.folder(dir)
	}
	return n
}

// nameFromHere is name for a call that needs no descriptor for the caller's working folder. The worker
// moves there instead, which is half the cost, and the name starts from AT_FDCWD.
func (f *fetcher) nameFromHere(a at) name {
	if a.dir != cwd && f.int(a.dir) != unix.AT_FDCWD {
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

// identify returns the calling task, fetching it if need be.
func (c *call) identify() (*task, error) {
	if c.identified {
		return c.task, nil
	}
	err := c.fetch(func(f *fetcher) { f.caller() })
	return c.task, err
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
