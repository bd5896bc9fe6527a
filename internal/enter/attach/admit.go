package attach

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/enter/inject"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
)

// Owner is whose processes may enter a sandbox.
type Owner struct {
	UID, GID uint32
	// ByRoot says that root asks, who may also confine a process that the user could not trace.
	ByRoot bool
	// Launching says that the process is the caller's child and will confine itself. It may be
	// untraceable, since nobody is going to trace it.
	Launching bool
	// InDoor says that it runs agentd's door, which drops the capabilities that it has.
	InDoor bool
	// Daemon is agentd's pid.
	Daemon int
}

// useRun is the remedy for most processes that cannot be attached.
const useRun = "start it with agentctl run"

const kernelThread = 0x00200000 // PF_KTHREAD

// Admit returns why a process cannot enter the sandbox, if it cannot. The answer holds only while
// the process is stopped, or cannot gain privileges.
func (o Owner) Admit(pid int) error { return o.examine(pid, true) }

// mayStop looks at the main thread alone, since all that its answer allows is stopping the process.
func (o Owner) mayStop(pid int) error { return o.examine(pid, false) }

func (o Owner) examine(pid int, everyThread bool) error {
	for deadline := time.Now().Add(exitTime); ; time.Sleep(time.Millisecond) {
		status, err := proc.ReadStatus(pid)
		if err == nil {
			err = o.admit(pid, status, everyThread)
		}
		switch {
		case err == nil:
			return nil
		case ended(pid):
			return inject.ErrGone // what was read meanwhile means nothing
		case !status.Dead() && !exiting(pid) || time.Now().After(deadline):
			return err
		}
		// The main thread goes first in an exit, and when another thread calls exec. Wait and see.
	}
}

func (o Owner) admit(pid int, status proc.Status, everyThread bool) error {
	flags, _ := proc.Stat(pid, proc.StatFlags)
	confined, _ := cgroup.Confined(pid)
	switch {
	case status.Int("Tgid") != pid:
		return fmt.Errorf("%d is a thread; name its process, %d", pid, status.Int("Tgid"))
	case pid == 1:
		return errors.New("process 1 is the init system, and the whole host descends from it; " +
			"name the agent's own process")
	case flags&kernelThread != 0:
		return fmt.Errorf("process %d is a kernel thread", pid)
	case pid == o.Daemon:
		return fmt.Errorf("process %d is agentd itself; name a process that it does not descend from", pid)
	case confined:
		return fmt.Errorf("process %d is in a sandbox already", pid)
	case status.Dead():
		return fmt.Errorf("the main thread of process %d has exited, so it cannot be confined; %s", pid, useRun)
	}
	if !everyThread {
		return o.admitThread(pid, pid)
	}
	threads, err := proc.Threads(pid)
	if err != nil {
		return err
	}
	for _, tid := range threads {
		if err := o.admitThread(pid, tid); err != nil && !exiting(tid) {
			return err
		}
	}
	return nil
}

// admitThread asks what the kernel would before letting the user trace it. Otherwise a user could
// put a filter into a running sudo.
func (o Owner) admitThread(pid, tid int) error {
	status, err := proc.ReadStatus(tid)
	if err != nil {
		return err
	}
	uids, gids := status.IDs("Uid"), status.IDs("Gid")
	mixed := func(ids []uint32) bool { return len(ids) == 0 || slices.Min(ids) != slices.Max(ids) }
	var entry unix.Stat_t // belongs to root if the process is not dumpable
	switch {
	case mixed(uids) || mixed(gids):
		return fmt.Errorf("process %d is set-user-ID or set-group-ID; wait until it has ended", pid)
	case uids[0] != o.UID:
		return fmt.Errorf("process %d belongs to uid %d, and a sandbox holds the processes of one user, here uid %d",
			pid, uids[0], o.UID)
	case gids[0] != o.GID:
		return fmt.Errorf("process %d runs with gid %d, and the sandbox with gid %d", pid, gids[0], o.GID)
	case o.ByRoot || o.InDoor:
	case status.Number("CapPrm", 16) != 0:
		return fmt.Errorf("process %d has capabilities, so only root may confine it", pid)
	case o.Launching:
	case unix.Stat(proc.Path(tid, "status"), &entry) != nil || entry.Uid != o.UID:
		return fmt.Errorf("process %d has made itself untraceable, so only root may confine it", pid)
	}
	ours, err := ownView()
	if err != nil {
		return err
	}
	theirs, err := viewOf(tid)
	if err != nil {
		return err
	}
	for i, part := range viewParts {
		if !os.SameFile(theirs[i], ours[i]) {
			return fmt.Errorf("process %d has another %s than agentd, where the rules would mean something else; %s",
				pid, part.what, remedy(pid, part.settings))
		}
	}
	return nil
}

// viewParts must be the daemon's, since the broker resolves paths, and the resolver listens, there.
// settings are those of a systemd unit that make it differ.
var viewParts = [...]struct{ entry, what, settings string }{
	{"ns/user", "user namespace", "PrivateUsers="},
	{"ns/mnt", "mount namespace", "PrivateTmp=, ProtectSystem=, ProtectHome= or the like"},
	{"ns/pid", "pid namespace", "PrivatePIDs="},
	{"ns/net", "network namespace", "PrivateNetwork="},
	{"root", "root folder", "RootDirectory="},
}

// remedy names the service, if any, whose settings may have set a process apart.
func remedy(pid int, settings string) string {
	if unit := cgroup.Unit(proc.Cgroup(pid)); strings.HasSuffix(unit, ".service") {
		return fmt.Sprintf("if %s sets %s, turn that off; or run an agentd beside it", unit, settings)
	}
	return "run an agentd beside it"
}

type view [len(viewParts)]os.FileInfo

var ownView = sync.OnceValues(func() (view, error) { return viewOf(os.Getpid()) })

func viewOf(tid int) (v view, err error) {
	for i := 0; i < len(v) && err == nil; i++ {
		v[i], err = os.Stat(proc.Path(tid, viewParts[i].entry))
	}
	return v, err
}
