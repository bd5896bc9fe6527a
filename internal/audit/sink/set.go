// Package sink ships the audit log to other log systems. Each sink reads the log's files from a
// cursor of its own, so none holds up the log or another sink, and the log is the only queue.
package sink

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
)

// drainTime is how long a sink that is told to stop may go on sending.
const drainTime = 3 * time.Second

// Status is how a sink is doing. Its counts start with the daemon, and last through reloads.
type Status struct {
	Name string
	// Up is false from a failed attempt until the next delivery.
	Up bool
	// Lag counts the log's records that are not yet known to be delivered.
	Lag uint64
	// Sent counts the records delivered, and Failures the attempts that failed.
	Sent, Failures uint64
	// Dropped counts the records that the receiver refused, or that left the log unsent.
	Dropped uint64
}

// Set is the running sinks.
type Set struct {
	log  *store.Log
	dir  string
	note func(audit.Event)

	followers atomic.Pointer[[]*follower]

	mu      sync.Mutex // one Apply or Close at a time
	closed  bool
	halt    func() // stops the followers, and waits for them
	history map[string]*history
}

// New returns a set with no sinks. Their outages and losses are passed to note.
func New(log *store.Log, stateDir string, note func(audit.Event)) *Set {
	s := &Set{log: log, dir: filepath.Join(stateDir, "sinks"), note: note, halt: func() {}}
	s.history = map[string]*history{}
	s.followers.Store(new([]*follower))
	return s
}

// Apply replaces the running sinks, which may take as long as Close. A sink goes on from where the
// last one of its name stopped.
func (s *Set) Apply(p *Plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.halt()
	stop, drain := context.WithCancel(context.Background())
	ctx, abort := context.WithCancel(context.Background())
	var running sync.WaitGroup
	var followers []*follower
	for _, spec := range p.sinks {
		if s.history[spec.name] == nil {
			s.history[spec.name] = new(history)
		}
		file := filepath.Join(s.dir, spec.name+".json")
		f := &follower{spec: spec, history: s.history[spec.name], log: s.log, note: s.note, file: file}
		f.resume()
		followers = append(followers, f)
		running.Go(func() { f.run(ctx, stop) })
	}
	s.followers.Store(&followers)
	s.halt = func() {
		drain()
		defer abort()
		defer time.AfterFunc(drainTime, abort).Stop()
		running.Wait()
	}
}

// Close gives the sinks a moment to send what the log has written, and stops them.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.halt()
}

// Status returns a row for each sink, in the config's order. It never waits for one.
func (s *Set) Status() []Status {
	var rows []Status
	for _, f := range *s.followers.Load() {
		done := f.position.Load()
		rows = append(rows, Status{Name: f.name, Up: !f.failing.Load(), Lag: max(s.log.Seq(), done) - done,
			Sent: f.sent.Load(), Failures: f.failures.Load(), Dropped: f.dropped.Load()})
	}
	return rows
}
