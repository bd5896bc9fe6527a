package broker

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/proc"
)

const maxCachedTasks = 128

// task is a thread of the sandbox. Its descriptors stay bound to it if its number is reused.
type task struct {
	dir, status, pidfd int
	pid, ppid          int
	exe                string
	// nested says that it lives in a pid namespace made inside the sandbox.
	nested bool
}

// taskCache keeps tasks between their calls. A thread makes one call at a time, so its task is
// taken out for the length of that call and needs no lock.
type taskCache struct {
	mu    sync.Mutex
	tasks map[int]*task
}

func (c *taskCache) take(tid int, buf []byte) (*task, error) {
	c.mu.Lock()
	t := c.tasks[tid]
	delete(c.tasks, tid)
	c.mu.Unlock()
	if t != nil {
		if t.readExe(buf) == nil { // which also shows that the thread still exists
			return t, nil
		}
		t.close()
	}
	t = &task{dir: -1, status: -1, pidfd: -1}
	if err := t.open(tid, buf); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (c *taskCache) put(tid int, t *task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tasks == nil {
		c.tasks = map[int]*task{}
	}
	if old := c.tasks[tid]; old != nil { // from the thread's next call, which overtook this one
		old.close()
	} else if len(c.tasks) == maxCachedTasks {
		for victim, old := range c.tasks { // any will do
			old.close()
			delete(c.tasks, victim)
			break
		}
	}
	c.tasks[tid] = t
}

func (t *task) open(tid int, buf []byte) (err error) {
	if t.dir, err = unix.Open(proc.Path(tid, ""), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	if t.status, err = unix.Openat(t.dir, "status", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	status, err := t.readStatus(buf)
	if err != nil {
		return err
	}
	t.pid, t.ppid, t.nested = status.Int("Tgid"), status.Int("PPid"), len(status.IDs("NSpid")) > 1
	// Before Linux 6.9 only a process has a pidfd. Its threads nearly always share their descriptors.
	if t.pidfd, err = unix.PidfdOpen(tid, unix.PIDFD_THREAD); errors.Is(err, unix.EINVAL) {
		t.pidfd, err = unix.PidfdOpen(t.pid, 0)
	}
	if err != nil {
		return err
	}
	return t.readExe(buf)
}

func (t *task) close() {
	for _, fd := range []int{t.dir, t.status, t.pidfd} {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}

func (t *task) readStatus(buf []byte) (proc.Status, error) {
	n, err := unix.Pread(t.status, buf, 0)
	return buf[:max(n, 0)], err
}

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

func (t *task) umask(buf []byte) (int, error) {
	status, err := t.readStatus(buf[:128]) // it is the second line
	if err == nil && status.Text("Umask") == "" {
		err = unix.ESRCH
	}
	return int(status.Number("Umask", 8)), err
}
