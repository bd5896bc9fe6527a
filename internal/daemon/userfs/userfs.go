// Package userfs is the daemon's only way to a path that a user or a sandbox has named. It goes there with the user's
// rights alone. Such a path may lie on a mount that never answers, and a call into that cannot be taken back, so
// the work runs on a thread that can be left behind.
package userfs

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/linux/namespace"
)

const (
	// bindTime is how long a policy's paths may take to resolve, and lookTime the path of one event.
	bindTime = 30 * time.Second
	lookTime = 3 * time.Second
	// maxStuck is how many threads are left behind for one user before no more are risked.
	maxStuck = 64
)

var errHungMount = api.Conflict.Errorf("a file system does not answer; look for a hung mount under the workspace, " +
	"the home folder and the policy's paths")

// Threads counts the threads that were left behind. Its zero value is ready.
type Threads struct {
	stuck sync.Map // an *atomic.Int32 for each account
}

// Files is the file system as one user has it.
type Files struct {
	stuckThreads *atomic.Int32 // shared by all of the user's
	user         identity.User
	stuckLooks   atomic.Int32
	// enter, if set, moves the calling thread to where the files are, for good.
	enter func() error
}

// Of returns a user's files.
func (t *Threads) Of(user api.User) *Files { return t.of(account{uid: user.UID}, user) }

// InContainer returns a user's files in a container, where root has no more capabilities than these.
func (t *Threads) InContainer(user api.User, spaces *namespace.Set, capabilities uint32) *Files {
	return t.of(account{user.UID, true}, user).Inside(func() error {
		if err := spaces.EnterCopy(); err != nil {
			return err
		}
		return identity.LimitThread(capabilities)
	})
}

// account keeps a container's root from using up the threads of the host's.
type account struct {
	uid       uint32
	contained bool
}

func (t *Threads) of(a account, user api.User) *Files {
	stuck, _ := t.stuck.LoadOrStore(a, new(atomic.Int32))
	return &Files{stuckThreads: stuck.(*atomic.Int32), user: user.Identity()}
}

// Inside returns the user's files as they are on a thread that has called enter.
func (f *Files) Inside(enter func() error) *Files {
	return &Files{stuckThreads: f.stuckThreads, user: f.user, enter: enter}
}

func (f *Files) do(work func()) error {
	if f.enter != nil {
		if err := f.enter(); err != nil {
			return err
		}
	}
	return f.user.Do(work)
}

// Do runs work for a call of the API, and gives up when ctx ends or the file system takes too long. Work may then
// still be running, so it must hand over all that it finds as its result.
func Do[T any](ctx context.Context, f *Files, work func() (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, bindTime, errHungMount)
	defer cancel()
	return run(ctx, f, new(atomic.Int32), work)
}

// Await runs work for as long as it takes. It is for a goroutine that nothing else waits for.
func (f *Files) Await(work func()) error {
	if f.enter == nil {
		return f.do(work)
	}
	return namespace.OnThread(func() error { return f.do(work) })
}

// Look runs work that only adds detail to an event. It reports false if the file system is too slow for that,
// and at once for as long as an earlier look is stuck.
func Look[T any](f *Files, work func() T) (seen T, ok bool) {
	if f.stuckLooks.Load() > 0 {
		return seen, false
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookTime)
	defer cancel()
	seen, err := run(ctx, f, &f.stuckLooks, func() (T, error) { return work(), nil })
	return seen, err == nil
}

// Discard closes a copy of a descriptor of the user's, and does not wait: FUSE asks its server at every close.
func (f *Files) Discard(fd int) {
	f.stuckThreads.Add(+1)
	go func() {
		syscall.Close(fd)
		f.stuckThreads.Add(-1)
	}()
}

// CheckStuck fails if so many threads have been left behind for the user that no more are risked.
func (f *Files) CheckStuck() error {
	if f.stuckThreads.Load() >= maxStuck {
		return errHungMount
	}
	return nil
}

// run counts work in stuck from when it gives up on it until it returns.
func run[T any](ctx context.Context, f *Files, stuck *atomic.Int32, work func() (T, error)) (T, error) {
	var none, result T
	var failed error
	if err := f.CheckStuck(); err != nil {
		return none, err
	}
	done := make(chan error, 1)
	go func() { done <- f.do(func() { result, failed = work() }) }()
	select {
	case err := <-done:
		return result, cmp.Or(err, failed)
	case <-ctx.Done():
	}
	f.stuckThreads.Add(+1)
	stuck.Add(+1)
	go func() {
		<-done
		f.stuckThreads.Add(-1)
		stuck.Add(-1)
	}()
	return none, context.Cause(ctx)
}
