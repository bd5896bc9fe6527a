package restart

import (
	"errors"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"
)

// change is a stop of a traced thread, or its end.
type change struct {
	tid    int
	status unix.WaitStatus
}

// changes collects them on a thread of its own, which never waits for the tracing one: attaching to a
// process waits for its exec, and an exec waits until its other threads have been collected.
type changes struct {
	// ready has a value when there is something to take, and expected when there is something to wait for.
	ready, expected chan struct{}

	mu   sync.Mutex
	list []change
}

func (c *changes) start() {
	signal.Ignore(unix.SIGCHLD) // each stop would run Go's handler for nothing
	c.ready = make(chan struct{}, 1)
	c.expected = make(chan struct{}, 1)
	go c.collect()
}

func (c *changes) collect() {
	for {
		var status unix.WaitStatus
		tid, err := unix.Wait4(-1, &status, unix.WALL, nil)
		if errors.Is(err, unix.ECHILD) {
			<-c.expected
		} else if err == nil {
			c.mu.Lock()
			c.list = append(c.list, change{tid, status})
			c.mu.Unlock()
			nudge(c.ready)
		}
	}
}

func (c *changes) take() []change {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := c.list
	c.list = nil
	return list
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
