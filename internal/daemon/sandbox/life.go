package sandbox

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/agentd/agentd/internal/api"
)

// The order of the daemon's locks. Whoever holds one may take only those further down.
//
//	life.turn               one sandbox's; held for a whole start, join, change or removal
//	network.Host.treeMu     while cgroups are made
//	resolver.Client's       while the rules for hosts, or the open addresses, change
//	network's unnamed.mu    while a connection's event is held back
//	approval.Queue.mu, limits.mu
//	events.Recorder.mu, events.Log.mu
//	the store's
//
// Only the turn is ever held while waiting for a process, a helper or a user's file system, and neither a kill nor
// an event needs it. Under Manager.mu only life.mu is taken. Under that, launchers.mu and network.Host.mu, none is.

// phase is where a sandbox is in its life. Being paused is no phase: that is its cgroup's state, which the broker
// can change too.
type phase string

const (
	// building has no process yet, and no caller can see it.
	building phase = "building"
	running  phase = "running"
	// overtime is past its time limit. Its processes have been asked to end.
	overtime phase = "overtime"
	// abandoned failed to start, and is being removed without an event.
	abandoned phase = "abandoned"
	// ending has had its processes killed, and is being removed.
	ending phase = "ending"
	// lingering has no processes left, but a helper or an attach holds up its removal.
	lingering phase = "lingering"
	ended     phase = "ended"
	// left stays confined, for the next daemon.
	left phase = "left"
)

var transitions = map[phase][]phase{
	building:  {running, abandoned, left},
	running:   {overtime, ending, left},
	overtime:  {ending, left},
	abandoned: {ended},
	ending:    {lingering, ended},
	lingering: {ended},
}

// life is a sandbox's phase, and the order of what is done to it.
type life struct {
	// alive ends when the sandbox or the daemon starts to stop. Its cause is the error for a caller.
	alive context.Context
	stop  context.CancelCauseFunc
	// turn is a lock whose wait can be given up.
	turn chan struct{}
	// drained is closed when a sandbox that is ending waits for no other process any more, and gone when it has ended.
	drained, gone chan struct{}

	mu    sync.Mutex
	phase phase
}

func newLife(daemon context.Context) *life {
	l := &life{phase: building, turn: make(chan struct{}, 1), drained: make(chan struct{}), gone: make(chan struct{})}
	l.alive, l.stop = context.WithCancelCause(daemon)
	return l
}

func (l *life) is(phases ...phase) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(phases, l.phase)
}

// move goes on to the first of the phases that can follow the present one.
func (l *life) move(to ...phase) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, next := range to {
		if slices.Contains(transitions[l.phase], next) {
			l.phase = next
			return nil
		}
	}
	return fmt.Errorf("a sandbox that is %s cannot become %s", l.phase, to[0])
}

func (l *life) takeTurn() { l.turn <- struct{}{} }
func (l *life) endTurn()  { <-l.turn }

// do runs work in its turn, unless the sandbox has started to stop by then.
func (l *life) do(work func() error) error {
	select {
	case l.turn <- struct{}{}:
		defer l.endTurn()
	case <-l.alive.Done():
	}
	if err := context.Cause(l.alive); err != nil {
		return err
	}
	return work()
}

// killed is for a turn that has let a process in, which a kill may have just missed. The removal will kill it.
func (l *life) killed() error {
	if l.is(ending, lingering) {
		return api.NotFound.Errorf("the sandbox was ended meanwhile")
	}
	return nil
}

// inTurn is do for work that has a result.
func inTurn[T any](l *life, work func() (T, error)) (result T, err error) {
	err = l.do(func() (err error) {
		result, err = work()
		return err
	})
	return result, err
}

// awaitEnd waits for a sandbox that is ending, and reports whether it has ended. Until the sandbox is drained it
// calls stuck at each interval, and leaves the sandbox lingering if that says so.
func (l *life) awaitEnd(interval time.Duration, stuck func() bool) bool {
	for {
		select {
		case <-l.drained:
			<-l.gone
			return true
		case <-time.After(interval):
			if stuck() && (l.is(lingering) || l.move(lingering) == nil) {
				return false
			}
		}
	}
}
