package layers

import (
	"context"
	"log/slog"
	"time"
)

const (
	// settleDelay is how long a layer stays dirty after its use, so that a row of short runs costs one syncfs.
	settleDelay = 20 * time.Second
	// sweepPeriod is how often layers are held to their bounds.
	sweepPeriod = 10 * time.Minute
)

// tender does in the background all that a start or an end should not wait for.
type tender struct {
	bounds chan Bounds
	stop   context.CancelFunc
	done   chan struct{}
}

// Bound holds the layers to these bounds, now and from now on. It must not be called before each layer that is still
// mounted has been resumed, nor at once with itself or Close.
func (s *Store) Bound(b Bounds) {
	if s.tender == nil {
		ctx, stop := context.WithCancel(context.Background())
		s.tender = &tender{bounds: make(chan Bounds, 1), stop: stop, done: make(chan struct{})}
		go s.tend(ctx, s.tender)
		s.wake() // the last daemon may have been killed
	}
	select {
	case <-s.tender.bounds: // these were never taken up
	default:
	}
	s.tender.bounds <- b
}

// wake says that there may be a layer to write out, or waste to remove.
func (s *Store) wake() {
	select {
	case s.work <- struct{}{}:
	default:
	}
}

func (s *Store) tend(ctx context.Context, t *tender) {
	defer close(t.done)
	var bounds Bounds
	var sizes map[stored]int64
	var due <-chan time.Time
	sweeps := time.Tick(sweepPeriod)
	for {
		select {
		case <-ctx.Done():
			return
		case bounds = <-t.bounds:
			sizes = s.sweep(ctx, bounds, sizes)
		case <-sweeps:
			sizes = s.sweep(ctx, bounds, sizes)
			s.wake() // to try again what has failed
		case <-s.work:
			if due == nil {
				due = time.After(settleDelay)
			}
		case <-due:
			due = nil
			s.tidy(ctx)
		}
	}
}

// tidy removes what has been discarded, and writes out what nobody uses.
func (s *Store) tidy(ctx context.Context) {
	for _, uid := range s.uids() {
		unlock := s.lockRemovals(uid)
		err := s.removeWaste(ctx, uid)
		unlock()
		if err != nil && ctx.Err() == nil {
			slog.Error("cannot remove a layer of caches", "error", err)
		}
	}
	s.settleOrLog()
}

func (s *Store) settleOrLog() {
	if err := s.settle(); err != nil {
		slog.Error("some layers of caches would not outlast a reboot", "error", err)
	}
}

// Close stops the work in the background, and writes out the layers that nobody uses.
func (s *Store) Close() {
	if s.tender != nil {
		s.tender.stop()
		<-s.tender.done
	}
	s.settleOrLog()
}
