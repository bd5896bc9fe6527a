package broker

import (
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

const maxCachedTasks = 128

// task is a thread of the sandbox. Its descriptors stay bound to it if its number is reused.
type task struct {
	dir, pidfd int
	// pidfdOfProcess says that pidfd outlives the thread.
	pidfdOfProcess bool
	pid, ppid      int
	// insidePID and insideTID are its numbers in the sandbox's pid namespace.
	insidePID, insideTID int
	exe                  string
	// nested says that it lives in a pid namespace made inside the sandbox.
	nested bool

	settings settings
	// changing says that its last trap was about to change a setting.
	changing bool
}

// taskCache keeps tasks between their calls. A thread makes one call at a time, so its task is
// taken out for the length of that call and needs no lock.
type taskCache struct {
	// epoch grows whenever any task's settings may have changed.
	epoch atomic.Uint64

	mu    sync.Mutex
	tasks map[int]*task
}

// take returns nil if no thread with this number is known. If one is, it may have ended.
func (c *taskCache) take(tid int) *task {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remove(tid)
}

func (c *taskCache) remove(tid int) *task {
	t := c.tasks[tid]
	delete(c.tasks, tid)
	if t != nil && t.changing {
		t.changing = false
		c.epoch.Add(1)
	}
	return t
}

func (c *taskCache) put(tid int, t *task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.remove(tid); old != nil { // of a thread that ended during its call
		old.close()
	} else if len(c.tasks) == maxCachedTasks {
		for victim := range c.tasks { // any will do
			c.remove(victim).close()
			break
		}
	}
	c.tasks[tid] = t
	if t.changing {
		c.epoch.Add(1)
	}
}

// changing reports whether a thread of the process may yet have to make the change that it trapped for.
func (c *taskCache) changing(pid int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tasks {
		if t.changing && t.pid == pid {
			return true
		}
	}
	return false
}

func openTask(tid, depth int, buf []byte) (*task, error) {
	t := &task{dir: noFD, pidfd: noFD}
	if err := t.open(tid, depth, buf); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *task) open(tid, depth int, buf []byte) (err error) {
	if t.dir, err = unix.Open(proc.Path(tid, ""), pathOnly|unix.O_DIRECTORY, 0); err != nil {
		return err
	}
	status, err := t.readStatus(buf)
	if err != nil {
		return err
	}
	t.pid, t.ppid = status.Int("Tgid"), status.Int("PPid")
	t.insidePID, t.insideTID = status.AtDepth("NStgid", depth), status.AtDepth("NSpid", depth)
	t.nested = len(status.IDs("NSpid")) > depth+1
	// Before Linux 6.9 only a process has a pidfd. Its threads nearly always share their descriptors.
	t.pidfd, err = unix.PidfdOpen(tid, unix.PIDFD_THREAD)
	if errors.Is(err, unix.EINVAL) {
		t.pidfdOfProcess = true
		t.pidfd, err = unix.PidfdOpen(t.pid, 0)
	}
	if err != nil {
		return err
	}
	return t.readExe(buf)
}

func (t *task) close() {
	for _, fd := range []int{t.dir, t.pidfd} {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}

func (t *task) readStatus(buf []byte) (proc.Status, error) {
	fd, err := unix.Openat(t.dir, "status", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	n, err := unix.Read(fd, buf)
	return buf[:max(n, 0)], err
}

// readExe fails if the thread has ended.
func (t *task) readExe(buf []byte) error {
	n, err := unix.Readlinkat(t.dir, "exe", buf)
	if errors.Is(err, unix.ENAMETOOLONG) {
		n, err = 0, nil
	}
	if err == nil && t.exe != string(buf[:n]) {
		t.exe = string(buf[:n])
	}
	return err
}

// settings are what each new file depends on. Reading them from /proc takes as long as making the file,
// so they are kept, and the rare calls that change them are trapped. Only an outsider can change a limit
// unseen; deliver copes with that.
type settings struct {
	umask     int
	openFiles uint64
	// epoch is one more than the task cache's when they were read, or 0 if they must be read again.
	epoch uint64
}

// expectChange notes that the caller is about to change a setting. The kernel does that some time after the
// answer, and only the thread's next trap shows that it has. Until then its process's settings are not kept.
func (c *call) expectChange() {
	c.tasks.epoch.Add(1)
	if t, err := c.identify(); err == nil {
		t.changing = true
	}
}

func (c *call) changeSetting() (int, error) {
	c.expectChange()
	return 0, errContinue
}

func (c *call) settings() (settings, error) {
	t, err := c.identify()
	if err != nil {
		return settings{}, err
	}
	epoch := c.tasks.epoch.Load() + 1
	if t.settings.epoch == epoch {
		return t.settings, nil
	}
	if c.tasks.changing(t.pid) {
		epoch = 0
	}
	status, err := t.readStatus(c.buf[:])
	if err != nil || status.Text("Umask") == "" {
		return settings{}, unix.ESRCH
	}
	umask := int(status.Number("Umask", 8))
	openFiles, err := softLimit(int(c.Thread), openFileLimit)
	if err != nil {
		return settings{}, err
	}
	t.settings = settings{umask, openFiles, epoch}
	return t.settings, nil
}

// adoptUmask gives the worker the caller's umask, so that the kernel applies it, or a default ACL
// in its place.
func (c *call) adoptUmask() error {
	s, err := c.settings()
	if err == nil && s.umask != c.umask {
		c.umask = s.umask
		unix.Umask(s.umask)
	}
	return err
}
