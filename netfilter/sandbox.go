package netfilter

import (
	"encoding/binary"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/google/nftables"

	"github.com/agentd/agentd/policy"
)

// sweepDelay gathers the entries of sandboxes that have ended. No cgroup gets their id again.
const sweepDelay = time.Second

// Sandbox is one sandbox's share of the table.
type Sandbox struct {
	t      *Table
	cgroup uint64
	proxy  uint64
	mark   uint32
	to     Reporter

	// mu is taken before t.mu, so that opening what is open waits for no other sandbox's change.
	mu   sync.Mutex
	open map[netip.Addr]entries // the entries that lookups opened

	// These change with t.mu held, and entries with mu as well.
	entries entries
	removed bool
	counts  refusalCounts
}

// change is elements to add to the sets, or to take from them.
type change map[shape][]nftables.SetElement

func (c change) add(s *Sandbox, list []entry) change {
	for _, e := range list {
		c[e.shape] = append(c[e.shape], nftables.SetElement{Key: e.key(s.cgroup)})
	}
	return c
}

// queue queues a change, and says whether it needed a new set.
func (t *Table) queue(added, removed change) (grown bool) {
	for s, elements := range removed {
		t.conn.elements(t.conn.SetDeleteElements, t.sets[s], elements)
		t.sizes[s] -= len(elements)
	}
	for s, elements := range added {
		if t.sets[s] == nil {
			t.sets[s], grown = t.newSet(s), true
		}
		t.conn.elements(t.conn.SetAddElements, t.sets[s], elements)
		t.sizes[s] += len(elements)
	}
	return grown
}

func (t *Table) enter(s *Sandbox) {
	key := cgroupKey(s.cgroup)
	t.conn.check(t.conn.SetAddElements(t.members, []nftables.SetElement{{Key: key}}))
	t.conn.check(t.conn.SetAddElements(t.marks, []nftables.SetElement{{Key: key, Val: binary.NativeEndian.AppendUint32(nil, s.mark)}}))
	if s.proxy != 0 {
		t.conn.check(t.conn.SetAddElements(t.proxies, []nftables.SetElement{{Key: cgroupKey(s.proxy)}}))
	}
}

// Add enters a child of the tree, with the addresses that are open for it. Until then its sockets are
// refused everything. proxy, unless it is 0, is the child of that cgroup which no rule binds.
func (t *Table) Add(cgroup, proxy uint64, p *policy.Policy, open map[netip.Addr][]policy.Ports, to Reporter) *Sandbox {
	s := &Sandbox{t: t, cgroup: cgroup, proxy: proxy, to: to}
	s.entries, s.open = wanted(p, open)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastMark++
	s.mark, t.sandboxes[t.lastMark] = t.lastMark, s
	if t.started && t.err != nil {
		t.repair("What kept it from the kernel has passed.")
		return s
	}
	t.update(func() {
		t.enter(s)
		s.queue(s.entries.without(nil), nil)
	})
	return s
}

func wanted(p *policy.Policy, open map[netip.Addr][]policy.Ports) (all entries, byAddr map[netip.Addr]entries) {
	all, byAddr = ruleEntries(p), map[netip.Addr]entries{}
	for addr, ports := range open {
		byAddr[addr] = openEntries(addr, ports)
		maps.Copy(all, byAddr[addr])
	}
	return all, byAddr
}

func (s *Sandbox) queue(added, removed []entry) {
	if s.t.queue(change{}.add(s, added), change{}.add(s, removed)) {
		s.t.writeJudge()
	}
}

// replace swaps some of the sandbox's entries for others, in one step. s.mu is held.
func (s *Sandbox) replace(before, after entries) {
	added, removed := after.without(before), before.without(after)
	if len(added)+len(removed) == 0 {
		return
	}
	s.t.mu.Lock()
	defer s.t.mu.Unlock()
	if s.removed {
		return
	}
	for _, e := range removed {
		delete(s.entries, e)
	}
	maps.Copy(s.entries, after)
	s.t.update(func() { s.queue(added, removed) })
}

// Open opens more ports on an address that an allowed name resolved to.
func (s *Sandbox) Open(addr netip.Addr, ports []policy.Ports) {
	after := openEntries(addr, ports)
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.open[addr]
	maps.Copy(after, before)
	s.open[addr] = after
	s.replace(before, after)
}

// Close closes all that Open has opened on an address.
func (s *Sandbox) Close(addr netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.open[addr]
	delete(s.open, addr)
	s.replace(before, nil)
}

// Change switches to another policy and other open addresses, in one step.
func (s *Sandbox) Change(p *policy.Policy, open map[netip.Addr][]policy.Ports) {
	after, byAddr := wanted(p, open)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = byAddr
	s.replace(s.entries, after)
}

// Remove takes out a sandbox that has no processes left. The kernel hears of it later.
func (s *Sandbox) Remove() {
	t := s.t
	t.mu.Lock()
	defer t.mu.Unlock()
	s.removed = true
	delete(t.sandboxes, s.mark)
	if t.ended = append(t.ended, s); len(t.ended) == 1 {
		time.AfterFunc(sweepDelay, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.sweep()
		})
	}
}

// sweep removes the entries of the sandboxes that have ended, and the sets that are empty then.
func (t *Table) sweep() {
	ended := t.ended
	t.ended = nil
	t.update(func() {
		removed := change{}
		var cgroups, proxies []nftables.SetElement
		for _, s := range ended {
			removed.add(s, s.entries.without(nil))
			cgroups = append(cgroups, nftables.SetElement{Key: cgroupKey(s.cgroup)})
			if s.proxy != 0 {
				proxies = append(proxies, nftables.SetElement{Key: cgroupKey(s.proxy)})
			}
		}
		t.conn.elements(t.conn.SetDeleteElements, t.proxies, proxies)
		t.conn.elements(t.conn.SetDeleteElements, t.members, cgroups)
		t.conn.elements(t.conn.SetDeleteElements, t.marks, cgroups)
		var empty []*nftables.Set
		for s, set := range t.sets {
			if t.sizes[s] == len(removed[s]) {
				empty = append(empty, set)
				delete(t.sets, s)
				delete(t.sizes, s)
				delete(removed, s)
			}
		}
		t.queue(nil, removed)
		if len(empty) > 0 {
			t.writeJudge()
		}
		for _, set := range empty {
			t.conn.DelSet(set)
		}
	})
}
