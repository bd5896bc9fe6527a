package network

import (
	"sync"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

const (
	// namePatience is how long the event of a connection waits for the stream to name its site.
	namePatience = 5 * time.Second
	// lateNamePatience is how long it is then remembered, so that a late name does not repeat it.
	lateNamePatience = time.Minute
	maxUnnamed       = 4096
)

// unnamed holds back the events of allowed connections whose streams have yet to name a site. The kernel
// reports a connection before its first byte, when only the address is known, and many sites may share that.
type unnamed struct {
	mu       sync.Mutex
	bySocket map[uint64]*heldConnection
}

type heldConnection struct {
	// facts are what to record if no name comes.
	facts    audit.Facts
	add      func(audit.Facts)
	recorded bool
	timer    *time.Timer
}

func (h *heldConnection) record() {
	if !h.recorded {
		h.recorded = true
		h.add(h.facts)
	}
}

// hold passes a connection's facts to add, unless take is called for that socket soon.
func (u *unnamed) hold(socket uint64, facts audit.Facts, add func(audit.Facts)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if earlier := u.remove(socket); earlier != nil { // a socket can be connected again
		earlier.record()
	}
	if len(u.bySocket) >= maxUnnamed {
		add(facts)
		return
	}
	if u.bySocket == nil {
		u.bySocket = map[uint64]*heldConnection{}
	}
	held := &heldConnection{facts: facts, add: add}
	held.timer = time.AfterFunc(namePatience, func() { u.timeOut(socket, held) })
	u.bySocket[socket] = held
}

func (u *unnamed) timeOut(socket uint64, held *heldConnection) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.bySocket[socket] != held:
	case held.recorded:
		u.remove(socket)
	default:
		held.record()
		held.timer.Reset(lateNamePatience)
	}
}

// take returns what is held for a socket, or nil. Recording it is then up to the caller.
func (u *unnamed) take(socket uint64) *heldConnection {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.remove(socket)
}

func (u *unnamed) remove(socket uint64) *heldConnection {
	held := u.bySocket[socket]
	if held != nil {
		held.timer.Stop()
		delete(u.bySocket, socket)
	}
	return held
}

// flush records the connections that are still waiting, for a reader who must see all events so far.
func (u *unnamed) flush() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, held := range u.bySocket {
		held.record()
	}
}
