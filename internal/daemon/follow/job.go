package follow

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// pause comes after each round, so that a busy folder cannot occupy the daemon.
const pause = 5 * time.Millisecond

// Job is work that is done anew, in rounds, whenever a file that the last round looked at has changed.
type Job struct {
	follower *Follower
	wake     chan struct{}
	stops    []func()
}

// NewJob returns a job that watches nothing yet.
func (f *Follower) NewJob() *Job { return &Job{follower: f, wake: make(chan struct{}, 1)} }

// Again asks for another round.
func (j *Job) Again() { (&watch{wake: j.wake}).signal() }

// Run calls round whenever one is due, until that returns false or ctx ends.
func (j *Job) Run(ctx context.Context, round func() (goOn bool)) {
	defer func() { stopAll(j.stops) }()
	for {
		select {
		case <-ctx.Done():
			return
		case <-j.wake:
		}
		if !round() {
			return
		}
		time.Sleep(pause)
	}
}

// Renew replaces the job's watches by those that look sets up.
func (j *Job) Renew(look func() error) error {
	defer stopAll(j.stops) // only once the new ones stand
	j.stops = nil
	return look()
}

func stopAll(stops []func()) {
	for _, stop := range stops {
		stop()
	}
}

// WatchNames has the next round begin when one of some resolved paths changes. Where the folder of one is missing, it
// waits for that. Call it with the user's rights, before looking at the files.
func (j *Job) WatchNames(changes uint32, paths ...string) (failed error) {
	wanted := map[string][]string{}
	want := func(name string) { wanted[path.Dir(name)] = append(wanted[path.Dir(name)], path.Base(name)) }
	for _, name := range paths {
		want(name)
	}
	missing := map[string]bool{}
	for len(wanted) > 0 {
		folder := slices.Max(slices.Collect(maps.Keys(wanted))) // which comes after those above it
		found, err := j.WatchFolder(folder, changes, wanted[folder]...)
		if err != nil {
			failed = err
		}
		if !found && folder != "/" {
			missing[folder] = true
			want(folder)
		}
		delete(wanted, folder)
	}
	for folder := range missing {
		if missing[path.Dir(folder)] {
			continue
		}
		if fd, err := OpenFolder(folder); err == nil { // it was made before its watch stood
			unix.Close(fd)
			j.Again()
		}
	}
	return failed
}

// WatchFolder passes over a folder that the user may not list.
func (j *Job) WatchFolder(folder string, changes uint32, names ...string) (found bool, _ error) {
	fd, err := OpenFolder(folder)
	if err != nil {
		return false, nil
	}
	defer unix.Close(fd)
	stop, err := j.follower.Watch(fd, changes, j.wake, names...)
	if err == nil {
		j.stops = append(j.stops, stop)
	} else if !errors.Is(err, os.ErrPermission) {
		return true, err
	}
	return true, nil
}

// OpenFolder opens a resolved path, and follows no symlink.
func OpenFolder(name string) (int, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	return unix.Openat2(unix.AT_FDCWD, name, &how)
}
