// Package relay carries the events of a sandbox's helper, its broker or its proxy, to the daemon, and
// keeps them while there is none. Each packet is one message. A helper outlives upgrades of the daemon,
// so messages and fields may be added but never changed.
package relay

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// Sync is the message that asks for every event so far.
const Sync = 'S'

// report is what a helper sends.
type report struct {
	Events []audit.Event `json:"events,omitempty"`
	Lost   uint64        `json:"lost,omitempty"`
	// Done answers the oldest message.
	Done bool `json:"done,omitempty"`
}

const (
	maxPacket = 512 << 10
	// A batch is cut once its text reaches this size, which JSON may spell six times as long.
	batchText = 16 << 10
	// What waits for the daemon is bounded by size, and the last quarter is kept for denials.
	maxQueued  = 4 << 20
	batchDelay = 10 * time.Millisecond
)

// Queue holds events until a daemon takes them. Adding one never waits.
type Queue struct {
	filled chan struct{}

	mu     sync.Mutex
	events []audit.Event
	size   int
	lost   uint64
}

// NewQueue returns an empty queue.
func NewQueue() *Queue { return &Queue{filled: make(chan struct{}, 1)} }

// sizeOf estimates what an event takes up.
func sizeOf(f *audit.Facts) int {
	return 256 + len(f.Rule) + f.TextSize()
}

// Add queues an event, or counts it as lost.
func (q *Queue) Add(facts audit.Facts) {
	facts.Clean()
	room := maxQueued
	if !facts.Verdict.Refuses() {
		room -= maxQueued / 4
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch n := len(q.events); {
	case n > 0 && q.events[n-1].Facts == facts:
		q.events[n-1].Count++
	case q.size >= room:
		q.lost++
	default:
		q.size += sizeOf(&facts)
		q.events = append(q.events, audit.Event{Time: time.Now(), Facts: facts, Count: 1})
		if n == 0 {
			q.signalFilled()
		}
	}
}

func (q *Queue) signalFilled() {
	select {
	case q.filled <- struct{}{}:
	default:
	}
}

// flush sends what is queued now. What cannot be sent stays for the next daemon.
func (q *Queue) flush(conn net.Conn) error {
	q.mu.Lock()
	events, lost := q.events, q.lost
	q.events, q.lost = nil, 0
	q.mu.Unlock()
	for len(events) > 0 || lost > 0 {
		n, size := 0, 0
		for ; n < len(events) && size < batchText; n++ {
			size += sizeOf(&events[n].Facts)
		}
		err := sendReport(conn, report{Events: events[:n], Lost: lost})
		tooLong := errors.Is(err, unix.EMSGSIZE)
		q.mu.Lock()
		if err != nil && !tooLong {
			q.events, q.lost = append(events, q.events...), q.lost+lost
			q.mu.Unlock()
			return err
		}
		q.size -= size
		q.mu.Unlock()
		if tooLong {
			for _, e := range events[:n] {
				lost += e.Count
			}
		} else {
			lost = 0
		}
		events = events[n:]
	}
	return nil
}

func sendReport(conn net.Conn, r report) error {
	packet, err := json.Marshal(r)
	if err == nil {
		_, err = conn.Write(packet)
	}
	return err
}

// Serve serves one daemon after another on a socket from [Listen]. handle returns true once it has handled a
// message that needs an answer, and false if the connection has ended or makes no sense.
func (q *Queue) Serve(socket *os.File, handle func(*net.UnixConn) bool) error {
	listener, err := net.FileListener(socket)
	socket.Close() // the listener has a copy, which no child inherits
	for err == nil {
		var conn net.Conn
		conn, err = listener.Accept()
		if err == nil {
			q.serveDaemon(conn.(*net.UnixConn), handle)
		}
	}
	return fmt.Errorf("wait for the daemon: %w", err)
}

func (q *Queue) serveDaemon(conn *net.UnixConn, handle func(*net.UnixConn) bool) {
	// The send buffer bounds a packet, and the usual one is too small for a move between two very long paths.
	// The kernel doubles this size, or if that fails keeps the old: flush counts what does not fit.
	_ = conn.SetWriteBuffer(maxPacket / 2)
	peer := daemonOf(conn)
	defer peer.release()
	flush := func() error {
		if peer.hasDied() {
			return nil // the connection stays, for the messages of whoever holds it now
		}
		return q.flush(conn)
	}
	handled := make(chan struct{})
	go func() {
		defer close(handled)
		for handle(conn) {
			handled <- struct{}{}
		}
	}()
	defer func() {
		conn.Close()
		for range handled { // until the reader has noticed
		}
	}()
	var due <-chan time.Time
	q.signalFilled()
	for {
		select {
		case <-q.filled:
			due = time.After(batchDelay)
		case <-due:
			if flush() != nil {
				return
			}
		case _, ok := <-handled:
			if !ok || flush() != nil || sendReport(conn, report{Done: true}) != nil {
				return
			}
		}
	}
}
