package sandbox

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/state"
)

func lifeIn(p phase) *life {
	l := newLife(context.Background())
	l.phase = p
	return l
}

func TestAWrongTransitionChangesNothing(t *testing.T) {
	for _, wrong := range [][2]phase{
		{building, ending}, {building, overtime}, {running, building}, {running, abandoned}, {running, ended},
		{overtime, running}, {ending, ending}, {ending, left}, {abandoned, running}, {ended, running}, {left, ending},
	} {
		l := lifeIn(wrong[0])
		if err := l.move(wrong[1]); err == nil || !l.is(wrong[0]) {
			t.Errorf("%s has become %s", wrong[0], l.phase)
		}
	}
}

func TestOnlyASandboxThatHasRunHasAnEnd(t *testing.T) {
	for from, want := range map[phase]phase{building: abandoned, running: ending, overtime: ending} {
		l := lifeIn(from)
		if err := l.move(ending, abandoned); err != nil || !l.is(want) {
			t.Errorf("%s has become %s: %v", from, l.phase, err)
		}
		if l.move(ending, abandoned) == nil {
			t.Errorf("%s has started to end twice", from)
		}
		if err := l.move(ended); err != nil {
			t.Error(err)
		}
	}
}

func TestWorkTakesTurns(t *testing.T) {
	l := lifeIn(running)
	count := 0 // the race detector watches this
	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() {
			_ = l.do(func() error {
				count++
				return nil
			})
		})
	}
	callers.Wait()
	if count != 100 {
		t.Errorf("%d turns were taken", count)
	}
}

func TestWorkThatWaitsIsRefusedAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lifeIn(running)
		l.takeTurn() // as an attach that hangs
		refused := make(chan error)
		work := func() error { return errors.New("it ran") }
		go func() { refused <- l.do(work) }()
		synctest.Wait()

		over := errors.New("it has ended")
		l.stop(over)
		if err := <-refused; !errors.Is(err, over) {
			t.Errorf("while the turn is taken: %v", err)
		}
		l.endTurn()
		for range 20 { // a free turn and the end are both ready, and select picks either
			if err := l.do(work); !errors.Is(err, over) {
				t.Fatalf("once it is free: %v", err)
			}
		}
	})
}

func TestAKillWaitsForProgressAndNothingElse(t *testing.T) {
	for name, row := range map[string]struct {
		// The helpers send events until busy has passed, and the removal is through with them at drained.
		busy, drained, gone, want time.Duration
		ends                      bool
	}{
		"an easy end":    {0, time.Millisecond, time.Second, time.Second, true},
		"a slow disk":    {0, time.Millisecond, time.Minute, time.Minute, true},
		"a busy broker":  {time.Minute, time.Minute - 1, time.Minute, time.Minute, true},
		"a stuck broker": {0, time.Minute, time.Minute, killPatience, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			l, start := lifeIn(ending), time.Now()
			time.AfterFunc(row.drained, func() { close(l.drained) })
			time.AfterFunc(row.gone, func() { close(l.gone) })
			ends := l.awaitEnd(killPatience, func() bool { return time.Since(start) > row.busy })
			if ends != row.ends || time.Since(start) != row.want || l.is(lingering) == ends {
				t.Errorf("%s: it returned %v after %v, and is %s", name, ends, time.Since(start), l.phase)
			}
			<-l.gone
		})
	}
}

// managerOf returns a manager with a sandbox named "build" for each phase, all of uid 1500, with the phase as its id.
func managerOf(phases ...phase) *Manager {
	m := &Manager{live: map[string]*Sandbox{}}
	m.Configure(Settings{MaxSandboxes: 2})
	for _, p := range phases {
		m.live[string(p)] = sandboxOf(p, 1500, "build")
	}
	return m
}

func sandboxOf(p phase, uid uint32, name string) *Sandbox {
	return &Sandbox{life: lifeIn(p), record: state.Record{ID: string(p), Name: name, User: api.User{UID: uid}}}
}

func TestWhoFindsASandbox(t *testing.T) {
	owner, root := api.NewCaller(1, 1500, 1500), api.NewCaller(1, 0, 0)
	other := api.NewCaller(1, 7, 7)
	for p, want := range map[phase]struct{ byID, byName bool }{
		building: {}, abandoned: {}, running: {true, true}, ending: {true, true}, lingering: {true, false},
	} {
		m := managerOf(p)
		for caller, may := range map[api.Caller]bool{owner: true, root: true, other: false, {}: false} {
			_, noID := m.Find(caller, string(p))
			_, noName := m.Find(caller, "build")
			if (noID == nil) != (may && want.byID) || (noName == nil) != (may && want.byName) {
				t.Errorf("%s, for uid %d: by id %v; by name %v", p, caller.UID(), noID, noName)
			}
		}
	}
}

func TestNamesAndTheQuotaAreEachUsersOwn(t *testing.T) {
	if err := managerOf(running).reserve(sandboxOf(building, 1500, "build"), api.Caller{}); !api.Conflict.Is(err) {
		t.Errorf("a name in use: %v", err)
	}
	if err := managerOf(lingering).reserve(sandboxOf(building, 1500, "build"), api.Caller{}); err != nil {
		t.Errorf("the name of one that is as good as gone: %v", err)
	}
	err := managerOf(running, lingering).reserve(sandboxOf(building, 1500, ""), api.Caller{})
	if !api.OverQuota.Is(err) {
		t.Errorf("past the quota: %v", err)
	}
	if err := managerOf(running, ending).reserve(sandboxOf(building, 1501, "build"), api.Caller{}); err != nil {
		t.Errorf("another user: %v", err)
	}
}
