package view

import (
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/text/settings"
	"github.com/agentd/agentd/policy"
)

// Upkeep is what it takes to keep a view in step with the host's files.
type Upkeep struct {
	// Policy returns the one in force.
	Policy func() *policy.Policy
	// Home is what ~ stands for in git's settings.
	Home string
	// Append is added to the copies of a format.
	Append map[settings.Format]string
	// KernelWrites reports whether Landlock allows writing at a path; see [Reals].
	KernelWrites func(name string) bool
	// Tell is given each fault that is found after the start, once.
	Tell func(fault string)
}

// Keep shows the copies of the settings, and returns what is wrong with any. From then on, until ctx ends, it
// follows them, the real files in scratch folders, and git's worktrees. It may wait for a file system of the user's.
func (v *View) Keep(ctx context.Context, u Upkeep) (faults []string, _ error) {
	settings := v.newKeeper(u)
	reals := v.newKeeper(u)
	worktrees := v.newKeeper(u)
	v.changes.keepers.Store(&[]*keeper{settings, reals, worktrees})
	err := namespace.OnThread(func() (err error) { // the caller's may have only the user's rights
		faults, err = settings.round(settings.showSettings)
		err = errors.Join(err, worktrees.makeStandIns(worktrees.rules().HiddenWorktrees()))
		faults = append(faults, worktrees.faults...)
		return err
	})
	go settings.run(ctx, settings.showSettings)
	go reals.run(ctx, reals.rebindReals)
	go worktrees.run(ctx, worktrees.followWorktrees())
	reals.job.Again()
	worktrees.job.Again()
	if err != nil {
		return nil, &Error{err}
	}
	return faults, nil
}

// keeper does one job anew whenever a file that the job looked at has changed. Each round compares the view with the
// host, so it needs to know nothing of earlier ones, or of an earlier daemon's.
type keeper struct {
	*View
	Upkeep
	job *follow.Job
	// faults are those of the latest round.
	faults []string
}

func (v *View) newKeeper(u Upkeep) *keeper {
	return &keeper{View: v, Upkeep: u, job: v.host.Follower.NewJob()}
}

// rules returns those that the view's mounts follow.
func (k *keeper) rules() *policy.Policy {
	if p := k.changes.rules.Load(); p != nil {
		return p
	}
	return k.Policy()
}

func (k *keeper) run(ctx context.Context, work func() error) {
	k.job.Run(ctx, func() bool {
		faults, err := k.round(work)
		if errors.Is(err, errClosed) || ctx.Err() != nil {
			return false
		}
		if err != nil {
			faults = append(faults, "A file that was saved outside cannot be shown: "+err.Error()+".")
		}
		for _, fault := range faults {
			k.Tell(fault)
		}
		return true
	})
}

// round returns the faults that are new.
func (k *keeper) round(work func() error) ([]string, error) {
	told := k.faults
	k.faults = nil
	err := k.job.Renew(work)
	isOld := func(fault string) bool { return slices.Contains(told, fault) }
	return slices.DeleteFunc(slices.Clone(k.faults), isOld), err
}

func (k *keeper) fault(sentence string) {
	if !slices.Contains(k.faults, sentence) {
		k.faults = append(k.faults, sentence)
	}
}

func (k *keeper) watchNames(changes uint32, paths ...string) {
	k.noteUnwatched(k.job.WatchNames(changes, paths...))
}

func (k *keeper) watchFolder(folder string, changes uint32) {
	_, err := k.job.WatchFolder(folder, changes)
	k.noteUnwatched(err)
}

func (k *keeper) noteUnwatched(err error) {
	if err != nil {
		k.fault("Files that are saved outside will be refused until the next start: " + err.Error() + ".")
	}
}

func (f *file) isMount() bool { return f.stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

func (f *file) onDeviceOf(other *file) bool {
	return f.stat.Dev_major == other.stat.Dev_major && f.stat.Dev_minor == other.stat.Dev_minor
}

// look opens a name with the user's rights, or returns nil.
func (v *View) look(name string) (f *file) {
	_ = v.asUser(func() error { // what is out of their reach is as good as missing
		f, _ = openPath(name)
		return nil
	})
	return f
}

func (f *file) unmount() error {
	if err := unix.Unmount(linkTo(f.fd), unix.MNT_DETACH); err != nil {
		return &os.PathError{Op: "unmount", Path: f.path, Err: err}
	}
	return nil
}
