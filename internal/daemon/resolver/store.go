package resolver

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// bookFormat is raised when an older daemon could misread a book.
const bookFormat = 1

type storedBook struct {
	Format  int      `json:"format"`
	Entries []*entry `json:"entries"` // oldest first
}

// store keeps a book for the next daemon. No lookup waits for it.
type store struct {
	dir   string
	stale atomic.Bool

	mu     sync.Mutex
	closed bool
}

func (s *store) path() string { return filepath.Join(s.dir, "addresses.json") }

// load returns nothing for a book that it cannot read, which costs only the names.
func (s *store) load() []*entry {
	var stored storedBook
	text, err := os.ReadFile(s.path())
	if err == nil {
		err = json.Unmarshal(text, &stored)
	}
	if stored.Format > bookFormat {
		err = fmt.Errorf("a newer agentd wrote it, in format %d", stored.Format)
	}
	if err == nil {
		return slices.DeleteFunc(stored.Entries, func(e *entry) bool { return e == nil || !e.Addr.IsValid() })
	}
	if !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("cannot read which names a sandbox has looked up; their addresses get a fresh grace",
			"file", s.path(), "error", err)
	}
	return nil
}

func (s *store) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
}

// saveSoon waits longer for a longer book, so that saving takes a bounded part of the time.
// c.writing is held.
func (c *Client) saveSoon() {
	if !c.store.stale.Swap(true) {
		time.AfterFunc(100*time.Millisecond+time.Duration(c.book.order.Len())*250*time.Microsecond, c.save)
	}
}

// save writes the book atomically. It is not synced: a book means nothing after a reboot.
func (c *Client) save() {
	s := &c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	// A change that is under way has already marked the book stale, so the copy must wait for it.
	c.writing.Lock()
	stale := s.stale.Swap(false)
	stored := storedBook{Format: bookFormat}
	for e := range c.book.entries() {
		if e.Name != "" {
			stored.Entries = append(stored.Entries, new(*e))
		}
	}
	c.writing.Unlock()
	if !stale {
		return
	}
	slices.SortFunc(stored.Entries, byAge)
	text, err := json.Marshal(stored)
	if err == nil {
		err = os.WriteFile(s.path()+".new", text, 0o600)
	}
	if err == nil {
		err = os.Rename(s.path()+".new", s.path())
	}
	if err != nil {
		slog.Error("cannot save which names a sandbox has looked up; the next agentd will know only the addresses",
			"error", err)
	}
}
