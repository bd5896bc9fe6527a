package server

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/agentd/agentd/internal/api"
)

// What one user may have of the daemon. All are far above real use; root has only the size limit.
const (
	maxRequest     = 16 << 20
	maxConnections = 2048
	// maxWork bounds the requests being read and compiled, and so the memory that they take. Further
	// ones wait.
	maxWork = 8
	// burstSeconds' worth of requests may come at once.
	burstSeconds = 5
)

type usage struct {
	connections int
	requests    *rate.Limiter
	work        chan struct{}
}

type quotas struct {
	mu    sync.Mutex
	rate  int
	users map[uint32]*usage
}

// SetRate sets each user's quota of requests a second.
func (s *Server) SetRate(perSecond int) {
	q := s.quotas
	q.mu.Lock()
	defer q.mu.Unlock()
	q.rate = perSecond
	for _, u := range q.users {
		u.requests.SetLimit(rate.Limit(perSecond))
		u.requests.SetBurst(burstSeconds * perSecond)
	}
}

func (q *quotas) of(uid uint32) *usage {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.users[uid] == nil {
		q.users[uid] = &usage{requests: rate.NewLimiter(rate.Limit(q.rate), burstSeconds*q.rate), work: make(chan struct{}, maxWork)}
	}
	return q.users[uid]
}

func (q *quotas) connect(uid uint32) bool {
	u := q.of(uid)
	q.mu.Lock()
	defer q.mu.Unlock()
	if uid != 0 && u.connections == maxConnections {
		return false
	}
	u.connections++
	return true
}

func (q *quotas) disconnect(uid uint32) {
	u := q.of(uid)
	q.mu.Lock()
	defer q.mu.Unlock()
	u.connections--
}

func (q *quotas) admit(uid uint32) error {
	if uid != 0 && !q.of(uid).requests.Allow() {
		return api.OverQuota.Errorf("you have made more than %d requests a second; slow down, or ask for quotas.requests to be raised", int(q.of(uid).requests.Limit()))
	}
	return nil
}

func (q *quotas) work(ctx context.Context, uid uint32) (done func(), err error) {
	work := q.of(uid).work
	select {
	case work <- struct{}{}:
		return func() { <-work }, nil
	case <-ctx.Done():
		return nil, api.BadRequest.Errorf("the request was withdrawn")
	}
}
