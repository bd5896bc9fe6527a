package sandbox

import (
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
)

// launchTimeout is how long a launched process has to confine itself.
const launchTimeout = time.Minute

// launcher is a process that has been admitted, and has yet to hand over its listener.
type launcher struct {
	*proc.Process
	timeout *time.Timer
}

// launchers are those of one sandbox.
type launchers struct {
	mu    sync.Mutex
	byPID map[int]*launcher
}

// expect gives a process its time, and kills it if it has not been claimed by then.
func (ls *launchers) expect(admitted *proc.Process) error {
	gone := api.NotFound.Errorf("process %d has ended", admitted.PID)
	p, err := proc.Pin(admitted.PID)
	if err != nil {
		return gone
	}
	if !admitted.Alive() { // so the number may have been a stranger's
		p.Close()
		return gone
	}
	if earlier := ls.claim(p.PID); earlier != nil {
		ls.forget(earlier)
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := &launcher{Process: p}
	l.timeout = time.AfterFunc(launchTimeout, func() {
		_ = l.Signal(unix.SIGKILL) // it may have ended
		ls.forget(l)
	})
	if ls.byPID == nil {
		ls.byPID = map[int]*launcher{}
	}
	ls.byPID[p.PID] = l
	return nil
}

func (ls *launchers) has(pid int) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byPID[pid] != nil
}

// claim returns a launcher whose time is not up, or nil. The caller must forget it.
func (ls *launchers) claim(pid int) *launcher {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byPID[pid]; l != nil && l.timeout.Stop() {
		return l
	}
	return nil
}

func (ls *launchers) forget(l *launcher) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.Close()
	if ls.byPID[l.PID] == l {
		delete(ls.byPID, l.PID)
	}
}

func (ls *launchers) forgetAll() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.byPID {
		if l.timeout.Stop() {
			l.Close()
		}
	}
	clear(ls.byPID)
}

// moveTo has to name the launcher by its number, which a stranger could get the moment it has gone.
func (l *launcher) moveTo(d cgroup.Destination) error {
	if !l.Alive() {
		return unix.ESRCH
	}
	undo, err := d.Take(l.PID)
	if err != nil || l.Alive() {
		return err
	}
	if moved, _ := d.Group.Processes(); slices.Contains(moved, l.PID) {
		return errors.Join(unix.ESRCH, undo())
	}
	return unix.ESRCH
}
