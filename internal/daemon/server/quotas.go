package server

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/agentd/agentd/internal/api"
)

// What one user may have of the daemon. All are far above real use; root has only maxBody and maxWork.
const (
	maxBody        = 16 << 20
	maxConnections = 2048
	// maxWork bounds the calls being read and compiled, and so the memory that they take. Further ones wait.
	maxWork = 8
	// burstSeconds' worth of calls may come at once.
	burstSeconds = 5
)

type usage struct {
	connections int
	calls       *rate.Limiter
	work        chan struct{}
}

type quotas struct {
	mu    sync.Mutex
	rate  int
	users map[uint32]*usage
	// lastUse is when a connection last closed.
	lastUse time.Time
}

func newQuotas() *quotas { return &quotas{users: map[uint32]*usage{}, lastUse: time.Now()} }

// SetRate sets each user's quota of calls a second.
func (q *quotas) SetRate(perSecond int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.rate = perSecond
	for _, u := range q.users {
		u.calls.SetLimit(rate.Limit(perSecond))
		u.calls.SetBurst(burstSeconds * perSecond)
	}
}

// Idle returns for how long there has been no connection.
func (q *quotas) Idle() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, u := range q.users {
		if u.connections > 0 {
			return 0
		}
	}
	return time.Since(q.lastUse)
}

func (q *quotas) of(uid uint32) *usage {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.users[uid] == nil {
		calls := rate.NewLimiter(rate.Limit(q.rate), burstSeconds*q.rate)
		q.users[uid] = &usage{calls: calls, work: make(chan struct{}, maxWork)}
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
	q.mu.Lock()
	defer q.mu.Unlock()
	q.users[uid].connections--
	q.lastUse = time.Now()
}

func (q *quotas) admit(c api.Caller) error {
	calls := q.of(c.Account()).calls
	if c.IsRoot() || calls.Allow() {
		return nil
	}
	return api.OverQuota.Errorf("you have made more than %d requests a second; "+
		"slow down, or ask for quotas.requests to be raised", int(calls.Limit()))
}

func (q *quotas) startWork(ctx context.Context, uid uint32) (done func(), err error) {
	work := q.of(uid).work
	select {
	case work <- struct{}{}:
		return func() { <-work }, nil
	case <-ctx.Done():
		return nil, api.BadRequest.Errorf("the request was withdrawn")
	}
}
