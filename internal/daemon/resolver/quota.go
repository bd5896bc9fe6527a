package resolver

import (
	"runtime"
	"sync"
)

// One sandbox's quota in the resolver. A query over UDP that finds it used up is dropped, as a busy
// server would do, and the client asks again.
const (
	maxBacklog     = 2048 // datagrams not yet looked at
	maxWaiting     = 2048 // queries that wait for a server
	maxAsking      = 128  // lookups that have been sent to one
	maxConnections = 64
)

type quota struct {
	backlog                      *backlog
	waiting, asking, connections slots
}

func newQuota() quota {
	return quota{&backlog{}, make(slots, maxWaiting), make(slots, maxAsking), make(slots, maxConnections)}
}

// slots is a semaphore.
type slots chan struct{}

func (s slots) take() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) release() { <-s }

// backlog runs a sandbox's jobs in order, on one goroutine while there are any. However many it has,
// it competes with another sandbox as one.
type backlog struct {
	mu      sync.Mutex
	jobs    []func()
	running bool
}

func (b *backlog) add(job func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.jobs) < maxBacklog {
		b.jobs = append(b.jobs, job)
	}
	if !b.running {
		b.running = true
		go b.run()
	}
}

func (b *backlog) run() {
	const jobsPerTurn = 16 // Go's scheduler alone would let a flood run for 10 ms
	for done := 1; ; done++ {
		b.mu.Lock()
		if len(b.jobs) == 0 {
			b.jobs, b.running = nil, false
			b.mu.Unlock()
			return
		}
		job := b.jobs[0]
		b.jobs = b.jobs[1:]
		b.mu.Unlock()
		job()
		if done%jobsPerTurn == 0 {
			runtime.Gosched()
		}
	}
}
