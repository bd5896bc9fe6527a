package resolver

import (
	"cmp"
	"container/list"
	"iter"
	"maps"
	"net/netip"
	"slices"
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
