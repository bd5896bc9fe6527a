package events

import (
	"sync"
	"time"
	"unsafe"

	"github.com/agentd/agentd/bpf"
)

const (
	// maxBacklog is room for all that the kernel's buffer can hold.
	maxBacklog = 12 << 20
	// maxDelay is how long an event may wait before it is recorded without a look at its file.
	maxDelay = 5 * time.Second
)

// backlog holds the kernel's events of one sandbox that need a look at its files. One goroutine reads all
// sandboxes' events, and must not wait for that.
type backlog struct {
	mu      sync.Mutex
	entries []backlogEntry // the first is being handled
	size    int
}

type backlogEntry struct {
	event bpf.Event
	added time.Time
	// handled, if anyone waits for this entry, is closed after it.
	handled chan struct{}
}

func sizeOfEntry(e *bpf.Event) int {
	return int(unsafe.Sizeof(backlogEntry{})) + len(e.Exe) + len(e.Path) + len(e.Data)
}

// add has handle called for the event in its turn, and reports whether there was room.
func (b *backlog) add(e bpf.Event, handle func(bpf.Event)) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size >= maxBacklog {
		return false
	}
	b.size += sizeOfEntry(&e)
	b.entries = append(b.entries, backlogEntry{event: e, added: time.Now()})
	if len(b.entries) == 1 {
		go b.work(e, handle)
	}
	return true
}

func (b *backlog) work(e bpf.Event, handle func(bpf.Event)) {
	for more := true; more; {
		handle(e)
		e, more = b.advance()
	}
}

// advance removes the first entry, and returns the next one's event.
func (b *backlog) advance() (next bpf.Event, more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	first := &b.entries[0]
	b.size -= sizeOfEntry(&first.event)
	if first.handled != nil {
		close(first.handled)
	}
	b.entries = b.entries[1:]
	if len(b.entries) == 0 {
		b.entries = nil
		return next, false
	}
	return b.entries[0].event, true
}

func (b *backlog) overdue() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.entries) > 0 && time.Since(b.entries[0].added) > maxDelay
}

// wait returns when the events that were added so far have been handled.
func (b *backlog) wait() {
	b.mu.Lock()
	if len(b.entries) == 0 {
		b.mu.Unlock()
		return
	}
	last := &b.entries[len(b.entries)-1]
	if last.handled == nil {
		last.handled = make(chan struct{})
	}
	handled := last.handled
	b.mu.Unlock()
	<-handled
}
