package sandbox

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/proc"
)

// A path that a user or a sandbox names may lie on a mount that never answers, and a call into that cannot be
// taken back. So the daemon touches such paths only here, on threads that it can leave behind.
const (
	// bindTime is how long a policy's paths may take to resolve, and lookTime the path of one event.
	bindTime = 30 * time.Second
	lookTime = 3 * time.Second
	// maxStuck is how many threads are left behind for one user before no more are risked.
	maxStuck = 64
)

var (
	errHungMount = api.Conflict.Errorf("a file system does not answer; look for a hung mount under the workspace, " +
		"the home folder and the policy's paths")
	errStopping = api.Conflict.Errorf("agentd is stopping; try again when it is back")
)

// userThreads runs work with users' rights over files.
type userThreads struct {
	mu    sync.Mutex
	stuck map[uint32]int // by uid
}

// run waits for do until ctx ends. After an error do may still be running, so what it sets must not be used.
// stuck counts it for as long as that lasts.
func (t *userThreads) run(ctx context.Context, u api.User, stuck *atomic.Int32, do func()) error {
	if t.count(u.UID, 0) >= maxStuck {
		return errHungMount
	}
	done := make(chan error, 1)
	go func() { done <- proc.AsUser(u.UID, u.GID, u.Groups, do) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	t.count(u.UID, +1)
	stuck.Add(+1)
	go func() {
		<-done
		t.count(u.UID, -1)
		stuck.Add(-1)
	}()
	return context.Cause(ctx)
}

// count changes the number of a user's threads that were left behind, and returns it.
func (t *userThreads) count(uid uint32, change int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.stuck[uid] + change
	if n == 0 {
		delete(t.stuck, uid)
	} else {
		t.stuck[uid] = n
	}
	return n
}

// asUser runs do with a user's rights over files, for a request. After an error, what do sets must not be used.
func (m *Manager) asUser(u api.User, do func()) error {
	ctx, cancel := context.WithTimeoutCause(m.running, bindTime, errHungMount)
	defer cancel()
	return m.threads.run(ctx, u, new(atomic.Int32), do)
}

func (s *Sandbox) asUser(do func()) error { return s.m.asUser(s.User, do) }

// lookAtFiles runs look with the user's rights, to add detail to an event. It reports false if the file system
// is too slow for that, and then does so at once for the events that follow.
func lookAtFiles[T any](s *Sandbox, look func() T) (seen T, ok bool) {
	if s.stuckLooks.Load() > 0 || s.backlog.overdue() {
		return seen, false
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookTime)
	defer cancel()
	var result T
	if s.m.threads.run(ctx, s.User, &s.stuckLooks, func() { result = look() }) != nil {
		return seen, false
	}
	return result, true
}

// isFolder says no in doubt.
func (s *Sandbox) isFolder(path string) bool {
	folder, _ := lookAtFiles(s, func() bool {
		info, err := os.Lstat(path)
		return err == nil && info.IsDir()
	})
	return folder
}
