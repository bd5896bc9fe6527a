package sandbox

import (
	"sync"
	"time"
)

// patience is how long work that is done for many sandboxes waits for the slowest.
const patience = 10 * time.Second

// together calls do for all items at once. It returns when the calls have, or else after limit, and leaves
// the rest running.
func together[T any](limit time.Duration, items []T, do func(T)) {
	var calls sync.WaitGroup
	for _, item := range items {
		calls.Go(func() { do(item) })
	}
	done := make(chan struct{})
	go func() {
		calls.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
