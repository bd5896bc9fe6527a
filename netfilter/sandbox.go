package netfilter

import (
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/google/nftables"

	"github.com/agentd/agentd/policy"
)

// sweepDelay lets one transaction remove several ended sandboxes. No cgroup gets their ids meanwhile.
const sweepDelay = time.Second

// Sandbox is one sandbox's share of the table.
type Sandbox struct {
	t        *Table
	cgroup   uint64
	proxy    uint64
	mark     uint32
	reporter Reporter

	// mu is taken before t.mu, so that opening what is open waits for no other sandbox's change.
	mu   sync.Mutex
	open map[netip.Addr]entries // the entries that lookups opened

	// These change with t.mu held, and entries with mu as well.
	entries entries
	removed bool
	counts  refusalCounts
}

// batch is elements to add to the sets, or to take from them.
type batch map[shape][]element

func (b batch) add(s *Sandbox, list []entry) batch {
	for _, e := range list {
		b[e.shape] = append(b[e.shape], element{Key: e.key(s.cgroup)})
	}
	return b
}

// queue queues changes to the sets, and says whether they needed a new one.
func (t *Table) queue(added, removed batch) (grown bool) {
	for s, elements := range removed {
		t.conn.deleteElements(t.sets[s], elements)
		t.sizes[s] -= len(elements)
	}
	for s, elements := range added {
		if t.sets[s] == nil {
			t.sets[s] = t.addSet(s)
			grown = true
		}
		t.conn.addElements(t.sets[s], elements...)
		t.sizes[s] += len(elements)
	}
	return grown
}

// addMember queues what makes a sandbox's cgroups known.
func (t *Table) addMember(s *Sandbox) {
	key := cgroupKey(s.cgroup)
	t.conn.addElements(t.members, element{Key: key})
	t.conn.addElements(t.marks, element{Key: key, Val: native(s.mark)})
	if s.proxy != 0 {
		t.conn.addElements(t.proxies, element{Key: cgroupKey(s.proxy)})
	}
}

// Add enters a child of the tree, with the addresses that are open for it. Until then its sockets are
// refused everything. proxy, unless it is 0, is the child of that cgroup which no rule binds.
func (t *Table) Add(cgroup, proxy uint64, p *policy.Policy, open map[netip.Addr][]policy.Ports, r Reporter) *Sandbox {
	s := &Sandbox{t: t, cgroup: cgroup, proxy: proxy, reporter: r}
	s.entries, s.open = entriesOf(p, open)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastMark++
	s.mark = t.lastMark
	t.sandboxes[s.mark] = s
	if t.started && t.err != nil {
		t.repair("What kept it from the kernel has passed.")
		return s
	}
	t.update(func() {
		t.addMember(s)
		s.queue(s.entries.without(nil), nil)
	})
	return s
}

// entriesOf returns all of a sandbox's entries, and those of each open address.
func entriesOf(p *policy.Policy, open map[netip.Addr][]policy.Ports) (all entries, byAddr map[netip.Addr]entries) {
	all, byAddr = ruleEntries(p), map[netip.Addr]entries{}
	for addr, ports := range open {
		byAddr[addr] = openEntries(addr, ports)
		maps.Copy(all, byAddr[addr])
	}
	return all, byAddr
}

func (s *Sandbox) queue(added, removed []entry) {
	if s.t.queue(batch{}.add(s, added), batch{}.add(s, removed)) {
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
	after, byAddr := entriesOf(p, open)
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
	t.ended = append(t.ended, s)
	if len(t.ended) == 1 {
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
		removed := batch{}
		var cgroups, proxies []element
		for _, s := range ended {
			removed.add(s, s.entries.without(nil))
			cgroups = append(cgroups, element{Key: cgroupKey(s.cgroup)})
			if s.proxy != 0 {
				proxies = append(proxies, element{Key: cgroupKey(s.proxy)})
			}
		}
		t.conn.deleteElements(t.proxies, proxies)
		t.conn.deleteElements(t.members, cgroups)
		t.conn.deleteElements(t.marks, cgroups)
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
