package broker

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
	"github.com/agentd/agentd/seccomp"
)

// The daemon connects to the broker, and each packet is one message. A broker outlives upgrades
// of the daemon, so requests and fields may be added but never changed.

// A request is one byte.
const (
	requestSync   = 'S' // send every event so far
	requestListen = 'L' // with a seccomp listener to serve
	requestUpdate = 'U' // with a file that holds an Update; only if the plan is Live
	// These come from the process that attaches, over the daemon's connection, and get no answer.
	noticeAttached = 'a' // with the listener of a process whose threads each have their own domain
	noticeBound    = 'b' // with a socket, or its file, that was bound before its process was confined
)

// report is what a broker sends.
type report struct {
	Events []audit.Event `json:"events,omitempty"`
	Lost   uint64        `json:"lost,omitempty"`
	// Done answers the oldest request.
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

// eventQueue holds events until a daemon takes them. Adding one never waits.
type eventQueue struct {
	filled chan struct{}

	mu     sync.Mutex
	events []audit.Event
	size   int
	lost   uint64
}

func (q *eventQueue) init() { q.filled = make(chan struct{}, 1) }

func sizeOf(f *audit.Facts) int {
	return 256 + len(f.Target) + len(f.Detail) + len(f.Rule) + len(f.Reason) + len(f.Process.Exe)
}

func (q *eventQueue) add(facts audit.Facts) {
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
		if q.events = append(q.events, audit.Event{Time: time.Now(), Facts: facts, Count: 1}); n == 0 {
			q.nudge()
		}
	}
}

func (q *eventQueue) nudge() {
	select {
	case q.filled <- struct{}{}:
	default:
	}
}

// flush sends what is queued now. What cannot be sent stays for the next daemon.
func (q *eventQueue) flush(conn net.Conn) error {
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
		if !tooLong {
			lost = 0
		} else {
			for _, e := range events[:n] {
				lost += e.Count
			}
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

// obey serves one daemon after another.
func (b *broker) obey() error {
	listener, err := net.FileListener(os.NewFile(controlFD, "control"))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			b.attend(conn.(*net.UnixConn))
		}
	}
	return fmt.Errorf("wait for the daemon: %w", err)
}

func (b *broker) attend(conn *net.UnixConn) {
	handled := make(chan struct{})
	go func() {
		defer close(handled)
		for b.handleRequest(conn) {
			handled <- struct{}{}
		}
	}()
	defer func() {
		conn.Close()
		for range handled { // until the reader has noticed
		}
	}()
	var due <-chan time.Time
	for b.events.nudge(); ; {
		select {
		case <-b.events.filled:
			due = time.After(batchDelay)
		case <-due:
			if b.events.flush(conn) != nil {
				return
			}
		case _, ok := <-handled:
			if !ok || b.events.flush(conn) != nil || sendReport(conn, report{Done: true}) != nil {
				return
			}
		}
	}
}

// handleRequest returns true once it has handled a request that needs an answer, and false if the
// connection has ended or makes no sense.
func (b *broker) handleRequest(conn *net.UnixConn) bool {
	for {
		request, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
		n, size, _, _, err := conn.ReadMsgUnix(request, control)
		if err != nil || n == 0 {
			return false
		} else if request[0] == requestSync {
			return true
		}
		messages, err := unix.ParseSocketControlMessage(control[:size])
		if err != nil || len(messages) != 1 {
			return false
		}
		fds, err := unix.ParseUnixRights(&messages[0])
		if err != nil || len(fds) != 1 {
			return false
		}
		switch request[0] {
		case requestListen:
			b.domains.Add(1)
			go b.serve(seccomp.Listener(fds[0]))
			return true
		case requestUpdate:
			return b.live.read(fds[0]) == nil // if not, the daemon ends the sandbox
		case noticeAttached:
			b.domains.Add(2)
			go b.serve(seccomp.Listener(fds[0]))
		case noticeBound:
			b.sockets.add(fds[0])
			unix.Close(fds[0])
		default:
			unix.Close(fds[0])
			return false
		}
	}
}
