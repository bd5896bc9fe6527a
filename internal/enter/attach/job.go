// Package attach confines a process tree that is already running.
//
// The work is done by a short-lived process of its own, which needs nothing more from the daemon
// once it has started. So a daemon that dies half way leaves no tree half done.
package attach

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/enter/inherit"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

// Name is the argv[0] under which agentd runs as that process.
const Name = "agentd-attach"

// The descriptors that it inherits.
const (
	brokerFD = 3
	targetFD = 4 // a pidfd
	lockFD   = 5 // the state folder's lock, which keeps the next daemon waiting until the job is done
)

// Job says what to confine, and how.
type Job struct {
	PID int
	// Caller is the process that asked, which may be in the tree.
	Caller int
	Rules  *policy.Rules
	Owner  Owner
	inherit.Rights
	Cgroups []cgroup.Destination
	// Own is where the job runs, so that stopping the daemon's service does not reach it.
	Own cgroup.Group
	api.Confinement
	// FindHandlers asks for Result.Interruptible.
	FindHandlers bool
	// FindIPC has the broker told which IPC objects the tree has made.
	FindIPC bool
	// Terms keep a process out that would be less confined than it is.
	Terms inherit.Terms
	// Claimer is set under the lsm engine.
	Claimer *bpf.Claimer
	// Contained says that the owner's place has other mounts than the daemon.
	Contained bool

	// spaces are those of that place.
	spaces *namespace.Set
}

// Result is what the job did.
type Result struct {
	// Error is set if the tree was left as it was.
	Error     string
	Processes []int
	// Interruptible are those of them whose signals could fail a trapped call.
	Interruptible []int
	Leftovers     []Leftover
}

// Run does a job on a process in the namespaces in.
func Run(job Job, target *proc.Process, in *namespace.Set, b *broker.Client, lock *os.File) (Result, error) {
	group, err := os.Open(string(job.Own))
	if err != nil {
		return Result{}, err
	}
	defer group.Close()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return Result{}, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "job"), uintptr(ends[1])
	defer ours.Close()
	// os/exec would make the shared connection blocking, for the daemon too.
	var pid int
	start := func(conn int) (err error) {
		pid, err = syscall.ForkExec("/proc/self/exe", []string{Name}, &syscall.ProcAttr{
			Dir:   "/",
			Files: []uintptr{theirs, theirs, 2, brokerFD: uintptr(conn), targetFD: target.Fd(), lockFD: lock.Fd()},
			Sys:   &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(group.Fd())},
		})
		return err
	}
	job.Contained = in != nil
	err = in.OnNetwork(func() error { return b.Share(start) })
	syscall.Close(ends[1])
	if err != nil {
		return Result{}, fmt.Errorf("start %s: %w", Name, err)
	}
	defer syscall.Wait4(pid, nil, 0, nil) //nolint:errcheck // its answer counts, not its status
	var result Result
	if err := json.NewEncoder(ours).Encode(job); err != nil {
		return result, err
	}
	if answer, err := io.ReadAll(ours); err != nil || json.Unmarshal(answer, &result) != nil {
		return result, errors.New(Name + " died; the processes may be partly confined")
	}
	return result, nil
}

// Main does one job. It must run on the main thread, locked.
func Main() error {
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	var job Job
	if err := json.NewDecoder(os.Stdin).Decode(&job); err != nil {
		return err
	}
	result, err := confine(&job, proc.FromPidfd(job.PID, targetFD), broker.Notifier(brokerFD))
	if err != nil {
		result = Result{Error: err.Error()}
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

// findFiles takes hold of the mounts of a process that is stopped, and has been admitted.
func (j *Job) findFiles() (err error) {
	if j.Contained {
		j.spaces, err = namespace.Open(j.PID)
	}
	return err
}

// asUser runs work among the tree's files, with its user's rights.
func (j *Job) asUser(work func()) error {
	user := identity.User{UID: j.Owner.UID, GID: j.Owner.GID, Groups: j.Groups}
	return j.spaces.AmongFiles(func() error {
		if j.Contained {
			if err := identity.LimitThread(j.Capabilities); err != nil {
				return err
			}
		}
		return user.Do(work)
	})
}
