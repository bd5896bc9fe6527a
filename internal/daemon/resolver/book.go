package resolver

import (
	"cmp"
	"container/list"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentd/agentd/policy"
)

// entry says that a name resolved to an address. The name is empty if the address was found open,
// and nothing says why.
type entry struct {
	Name string     `json:"name"`
	Addr netip.Addr `json:"address"`
	// Closes is zero once the address has been closed. The entry stays, to name the connections
	// that are still open.
	Closes time.Time `json:"closes,omitzero"`
	// Pinned entries are in /etc/hosts, and are neither closed nor evicted.
	Pinned bool `json:"pinned,omitzero"`

	ports  []policy.Ports // what it holds open
	serial uint64         // higher for a newer entry
	place  *list.Element  // in the book's order
}

// page is all that is known of one address.
type page struct {
	names   map[string]*entry
	holders map[policy.Ports]int // how many entries hold each range open
}

// book is a sandbox's names and addresses. It is only a record: the client opens and closes the addresses.
type book struct {
	pages      map[netip.Addr]*page
	order      list.List // of the entries that are not pinned, oldest first
	lastSerial uint64
}

func newBook() *book { return &book{pages: map[netip.Addr]*page{}} }

func (b *book) find(name string, addr netip.Addr) *entry {
	if p := b.pages[addr]; p != nil {
		return p.names[name]
	}
	return nil
}

// put makes e the newest entry, in place of any for the same name and address.
func (b *book) put(e entry) {
	p := b.pages[e.Addr]
	if p == nil {
		p = &page{names: map[string]*entry{}, holders: map[policy.Ports]int{}}
		b.pages[e.Addr] = p
	}
	if old := p.names[e.Name]; old != nil {
		b.release(old)
		b.unlist(old)
	}
	b.lastSerial++
	e.serial, e.place = b.lastSerial, nil
	if !e.Pinned {
		e.place = b.order.PushBack(&e)
	}
	p.names[e.Name] = &e
	b.hold(&e, e.ports, e.Closes)
}

func (b *book) hold(e *entry, ports []policy.Ports, until time.Time) {
	e.ports, e.Closes = ports, until
	for _, p := range ports {
		b.pages[e.Addr].holders[p]++
	}
}

// release lets go of e's ports, and reports whether it was the last to hold any of them.
func (b *book) release(e *entry) (last bool) {
	holders := b.pages[e.Addr].holders
	for _, ports := range e.ports {
		holders[ports]--
		if holders[ports] == 0 {
			delete(holders, ports)
			last = true
		}
	}
	e.ports, e.Closes = nil, time.Time{}
	return last
}

func (b *book) unlist(e *entry) {
	if e.place != nil {
		b.order.Remove(e.place)
	}
}

// remove forgets an entry that has been released.
func (b *book) remove(e *entry) {
	b.unlist(e)
	p := b.pages[e.Addr]
	delete(p.names, e.Name)
	if len(p.names) == 0 {
		delete(b.pages, e.Addr)
	}
}

func byAge(a, b *entry) int { return cmp.Compare(a.serial, b.serial) }

func (b *book) entries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, p := range b.pages {
			for _, e := range p.names {
				if !yield(e) {
					return
				}
			}
		}
	}
}

func (b *book) oldestFirst() []*entry { return slices.SortedFunc(b.entries(), byAge) }

// ports returns what is open on an address, lowest first. The ranges may overlap.
func (b *book) ports(addr netip.Addr) []policy.Ports {
	p := b.pages[addr]
	if p == nil {
		return nil
	}
	return slices.SortedFunc(maps.Keys(p.holders), func(a, b policy.Ports) int { return cmp.Compare(a.Low, b.Low) })
}

func (b *book) open() map[netip.Addr][]policy.Ports {
	open := map[netip.Addr][]policy.Ports{}
	for addr := range b.pages {
		if ports := b.ports(addr); len(ports) > 0 {
			open[addr] = ports
		}
	}
	return open
}

// holds reports whether all of want is open on an address.
func (b *book) holds(addr netip.Addr, want policy.Ports) bool {
	next := int(want.Low)
	for _, p := range b.ports(addr) {
		if p.UDP == want.UDP && int(p.Low) <= next {
			next = max(next, int(p.High)+1)
		}
	}
	return next > int(want.High)
}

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
