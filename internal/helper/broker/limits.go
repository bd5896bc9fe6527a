package broker

import (
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// The resource limits that bear on a call are the caller's, never the broker's.

// The rows of /proc/PID/limits.
const (
	fileSizeLimit = "Max file size"
	openFileLimit = "Max open files"
)

// raiseLimits must be called as root. A broker needs a thread and a few descriptors for each call that
// is blocked, and all brokers count as one user.
func raiseLimits() {
	debug.SetMaxThreads(math.MaxInt32)
	const mostFiles = 1 << 20 // the default of fs.nr_open
	unlimited := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	// Where these are refused, the daemon's own limits stay.
	_ = unix.Setrlimit(unix.RLIMIT_NPROC, &unlimited)
	_ = unix.Setrlimit(unix.RLIMIT_FSIZE, &unlimited)
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: mostFiles, Max: mostFiles})
}

// softLimit reads one of a thread's limits. prlimit(2) would need its real uid.
func softLimit(tid int, row string) (uint64, error) {
	text, err := proc.Read(proc.Path(tid, "limits"))
	if err != nil {
		return 0, err
	}
	_, rest, found := strings.Cut(string(text), "\n"+row)
	if !found {
		return 0, fmt.Errorf("thread %d has no limit %q", tid, row)
	}
	soft, _, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	if soft == "unlimited" {
		return math.MaxUint64, nil
	}
	return strconv.ParseUint(soft, 10, 64)
}

// checkRoom fails with EMFILE if the caller can take no more descriptors.
func (c *call) checkRoom() error {
	const compareFiles = 0 // KCMP_FILE
	s, err := c.settings()
	if err != nil {
		return err
	}
	c.allowTracing(true)
	// The highest number is the last to be taken. Comparing one with itself tells whether it is.
	tid := uintptr(c.Thread)
	for fd := uintptr(s.openFiles); fd > 0; fd-- {
		if errorOf(unix.RawSyscall6(unix.SYS_KCMP, tid, tid, compareFiles, fd-1, fd-1, 0)) != nil {
			return nil
		}
	}
	c.task.settings.epoch = 0 // an outsider may have raised the limit
	if now, err := c.settings(); err != nil || now.openFiles > s.openFiles {
		return err
	}
	return unix.EMFILE
}

// checkSize does what the kernel does before it lets a regular file grow.
func (c *call) checkSize(p *place, size int64) error {
	if !p.is(unix.S_IFREG) || size <= p.stat.Size {
		return nil
	}
	limit, err := softLimit(int(c.Thread), fileSizeLimit)
	if err != nil || uint64(size) <= limit {
		return err
	}
	t, err := c.identify()
	if err != nil {
		return err
	}
	return errors.Join(unix.EFBIG, unix.Tgkill(t.pid, int(c.Thread), unix.SIGXFSZ))
}
