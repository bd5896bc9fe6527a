package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/workspace/change"
)

// Name is the argv[0] under which agentd runs as a checkpoint's process. That outlives the daemon.
const Name = "agentd-checkpoint"

// EndSignal tells the process that its sandbox has ended. It then compares, stores the list and exits.
const EndSignal = unix.SIGUSR1

// Job is the process's input.
type Job struct {
	api.Changes
	// Earlier is the folder of the workspace's last checkpoint, if there is one.
	Earlier string
	// Cgroup is the name of the one that holds the sandbox with its helpers, and CgroupID that of its processes.
	Cgroup   string
	CgroupID uint64
	// Broker is its pid, which a host's /proc may hide from the user.
	Broker int
}

// Taken is the process's output, once the sandbox can start.
type Taken struct {
	Failure  string
	Warnings []string
}

// Exits returns the id of the cgroup of a process that has gone, or 0 if it was in no sandbox.
type Exits func(pid int) (cgroup uint64, _ error)

// Main is that process. It starts as root, for the sake of fanotify alone.
func Main(exits Exits) error {
	var job Job
	if json.NewDecoder(os.Stdin).Decode(&job) != nil {
		return errors.New("a checkpoint is taken by agentd, not by hand")
	}
	end, err := endDescriptor()
	if err != nil {
		return err
	}
	events := newGroup()
	if err := job.Identity().Become(); err != nil {
		return err
	}
	usual := debug.SetGCPercent(-1) // nearly all that a scan allocates stays in use
	debug.SetMemoryLimit(512 << 20)
	w, taken := job.begin(events, (&processes{Job: &job, exits: exits}).authorOf)
	if err := json.NewEncoder(os.Stdout).Encode(taken); err != nil || w == nil {
		return err
	}
	debug.SetGCPercent(usual)
	debug.SetMemoryLimit(math.MaxInt64)
	synced := make(chan error, 1)
	go func() {
		synced <- syncStart(w.Record)
		debug.FreeOSMemory()
	}()
	w.run(end)
	return errors.Join(job.seal(w), <-synced)
}

// endDescriptor returns one that can be read once the signal has come.
func endDescriptor() (int, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, EndSignal)
	go func() {
		<-ended
		_, _ = unix.Write(fd, []byte{1, 0, 0, 0, 0, 0, 0, 1}) // any count will do
	}()
	return fd, err
}

func (job *Job) begin(events *group, authorOf func(int) change.Author) (*watcher, Taken) {
	r, err := change.Open(job.Changes, func() {})
	if err != nil {
		return nil, Taken{Failure: err.Error()}
	}
	start, warnings, err := take(r, job.Earlier, events.mark)
	if err := errors.Join(err, r.Close()); err != nil {
		return nil, Taken{Failure: err.Error()}
	}
	w, err := newWatcher(change.Unlocked(job.Changes), events, start, authorOf)
	if err != nil {
		return nil, Taken{Failure: err.Error()}
	}
	if events.unwatched != nil {
		const warning = "this kernel cannot say who changes the workspace's files (fanotify: %v), " +
			"so undo goes by the log, and can miss that you edited a file before the sandbox did"
		warnings = append(warnings, fmt.Sprintf(warning, events.unwatched))
	}
	return w, Taken{Warnings: warnings}
}

func (job *Job) seal(w *watcher) error {
	r, err := change.Open(job.Changes, func() {})
	if err != nil {
		return err
	}
	_, err = r.Steps(func() (*change.List, error) {
		return compare(r, w.scope, func() *authors {
			w.catchUp()
			_ = w.Sync() // a version that is lost is named when it is needed
			return &w.authors
		})
	})
	return errors.Join(err, r.Close())
}

// processes tells the sandbox's from the rest.
type processes struct {
	*Job
	exits Exits
	// known is emptied long before a pid can come round again.
	known map[int]change.Author
	since time.Time
}

func (p *processes) authorOf(pid int) change.Author {
	const fresh = 100 * time.Millisecond
	if time.Since(p.since) > fresh {
		p.known, p.since = map[int]change.Author{p.Broker: change.Sandbox}, time.Now()
	}
	if _, asked := p.known[pid]; !asked {
		p.known[pid] = p.find(pid)
	}
	return p.known[pid]
}

// find asks /proc first. The kernel has noted a process's exit before it leaves that.
func (p *processes) find(pid int) change.Author {
	if cgroup := proc.Cgroup(pid); cgroup != "" {
		if glob.Within(cgroup, p.Cgroup) {
			return change.Sandbox
		}
		return change.Outside
	}
	switch cgroup, err := p.exits(pid); {
	case err != nil:
		return change.Both
	case cgroup == p.CgroupID:
		return change.Sandbox
	}
	return change.Outside
}
