package resolver

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

const (
	// grace is how long an address stays open after its TTL, since many clients keep one for longer.
	grace = 12 * time.Hour
	// sweepInterval is the least time between two rounds of closing.
	sweepInterval = time.Minute
	maxEntries    = 8192
)

var errClosed = errors.New("the sandbox has ended")

// Gate lets one sandbox make new connections to an address. Those that it has are not affected.
type Gate interface {
	// Open adds ports, and is cheap when they are open already.
	Open(netip.Addr, []policy.Ports) error
	// Close takes all of them away, if there are any.
	Close(netip.Addr) error
}

// Config describes a sandbox to the resolver.
type Config struct {
	Policy *policy.Policy
	Gate   Gate
	// Opened is what an earlier daemon left open in the gate.
	Opened map[netip.Addr][]policy.Ports
	// Dir is where the book is kept for the next daemon.
	Dir    string
	Record func(audit.Facts)
	// Container is nil for a sandbox that resolves names as the host does.
	Container *Container
}

// Client is a sandbox, as the resolver sees it. It owns the sandbox's book of names and addresses,
// and keeps the gate in step with it.
type Client struct {
	policy   atomic.Pointer[policy.Policy]
	gate     Gate
	record   func(audit.Facts)
	resolver *Resolver
	settings settings
	network  uint64 // as in Container
	quota
	cache cache
	store store

	// writing is held while the gate and the book change.
	writing  sync.Mutex
	closed   bool
	hosts    atomic.Pointer[hosts] // as the book has it
	sweeper  *time.Timer
	sweepAt  time.Time // zero while nothing is due to close
	observer Observer

	// mu is held as well while the book changes, so that its readers never wait for the gate.
	mu   sync.Mutex
	book *book
}

// restore takes up an earlier daemon's book. Whatever else is open gets a fresh grace.
func (c *Client) restore(opened map[netip.Addr][]policy.Ports) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	entries, now := c.store.load(), time.Now()
	for _, e := range entries {
		if e.Pinned { // until /etc/hosts has been read again
			e.Pinned, e.Closes = false, now.Add(grace)
		}
	}
	b := allowedBook(entries, c.policy.Load())
	for addr, ports := range opened {
		ports = slices.DeleteFunc(slices.Clone(ports), func(p policy.Ports) bool { return b.holds(addr, p) })
		if len(ports) > 0 {
			b.put(entry{Addr: addr, Closes: now.Add(grace), ports: ports})
		}
	}
	c.edit(func() { c.book = b })
	if err := c.closeDue(); err != nil {
		return err
	}
	for addr, ports := range b.open() {
		if err := c.gate.Open(addr, ports); err != nil {
			return err
		}
	}
	return nil
}

// allowedBook makes a book of the entries that p allows. One without a name cannot be judged.
func allowedBook(entries []*entry, p *policy.Policy) *book {
	b := newBook()
	for _, old := range entries {
		e := entry{Name: old.Name, Addr: old.Addr, Closes: old.Closes, Pinned: old.Pinned}
		if ports, d := p.Admit(e.Name, e.Addr); d.Allowed {
			if !e.Closes.IsZero() {
				e.ports = ports
			}
			b.put(e)
		}
	}
	return b
}

// edit changes the book. c.writing is held.
func (c *Client) edit(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// admit opens an address that name resolved to, if the policy allows.
func (c *Client) admit(name string, addr netip.Addr, ttl time.Duration) (policy.Decision, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.admitLocked(entry{Name: name, Addr: addr.Unmap(), Closes: time.Now().Add(ttl + grace)})
}

// admitLocked is admit with c.writing held.
func (c *Client) admitLocked(e entry) (d policy.Decision, err error) {
	if c.closed {
		return d, errClosed
	}
	e.ports, d = c.policy.Load().Admit(e.Name, e.Addr)
	if !d.Allowed {
		return d, nil
	}
	old := c.book.find(e.Name, e.Addr)
	if old == nil {
		if err := c.makeRoom(); err != nil {
			return d, err
		}
	}
	// Closing times move in steps, so that a name in steady use is seldom saved.
	if old == nil || e.Closes.After(old.Closes) || e.Pinned && !old.Pinned {
		e.Closes = e.Closes.Add(sweepInterval)
		c.saveSoon()
	} else {
		e.Closes = old.Closes
	}
	e.Pinned = e.Pinned || old != nil && old.Pinned
	// The entry comes first, so that whatever a failure leaves open is closed in its time.
	c.edit(func() { c.book.put(e) })
	if !e.Pinned {
		c.sweepBy(e.Closes)
	}
	if err := c.tell(&e); err != nil {
		return d, err
	}
	return d, c.gate.Open(e.Addr, e.ports)
}

// Change puts the sandbox under another policy. With lookups held off, it judges the book again and
// calls apply with what stays open, which apply must make true of the gate. If apply fails, nothing
// has changed. Until it returns, NamesOf tells of the old book.
func (c *Client) Change(p *policy.Policy, apply func(open map[netip.Addr][]policy.Ports) error) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.closed {
		return errClosed
	}
	entries := c.book.oldestFirst()
	for e := range c.hosts.Load().pins {
		entries = append(entries, &e)
	}
	b := allowedBook(entries, p)
	if err := c.tellAll(b); err != nil {
		return err
	}
	if err := apply(b.open()); err != nil {
		return err
	}
	c.policy.Store(p)
	c.cache.flush() // the policy has a say in what a short name stands for
	c.edit(func() { c.book = b })
	c.saveSoon()
	return nil
}

// NamesOf returns every name in the book for addr, sorted. That includes those whose time is up,
// since a connection may be older.
func (c *Client) NamesOf(addr netip.Addr) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.book.pages[addr.Unmap()]; p != nil {
		for name := range p.names {
			if name != "" {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}

// KnownAs returns, sorted, every name by which the sandbox may have come to an address: those in its book,
// and those in /etc/hosts, which programs look up without a query.
func (c *Client) KnownAs(addr netip.Addr) []string {
	names := c.NamesOf(addr)
	names = append(names, c.hosts.Load().byAddress[addr.Unmap()]...)
	slices.Sort(names)
	return slices.Compact(names)
}

// Close ends the client's work: once it returns, neither the gate nor the folder is touched again.
// What is open stays so. With save, the book is left up to date for the next daemon.
func (c *Client) Close(save bool) {
	c.resolver.mu.Lock()
	delete(c.resolver.clients, c)
	c.resolver.mu.Unlock()
	c.writing.Lock()
	c.closed = true
	if c.sweeper != nil {
		c.sweeper.Stop()
	}
	c.writing.Unlock()
	if save {
		c.save()
	}
	c.store.close()
}
