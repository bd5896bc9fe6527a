package network

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/resolver"
	"github.com/agentd/agentd/netfilter"
	"github.com/agentd/agentd/policy"
)

// Cgroups are the ids of a sandbox's cgroups. Proxy is 0 if it has no credentials.
type Cgroups struct{ All, Work, Broker, Proxy uint64 }

// Config describes a sandbox.
type Config struct {
	Cgroups Cgroups
	UID     uint32
	// Dir is where its lookups are kept for the next daemon.
	Dir string
	// Maps are its entries in the BPF maps, which may hold what an earlier daemon has opened.
	Maps *bpf.Sandbox
	// Policy returns the one in force.
	Policy func() *policy.Policy
	Record func(audit.Event)
	// Container is nil for a sandbox on the host.
	Container *Container
}

// Sandbox is one sandbox's network.
type Sandbox struct {
	config     Config
	host       *Host
	gate       gate
	names      *resolver.Client
	container  *resolver.Container // or nil
	unnamed    unnamed
	diversions []Diversion
	onwardPort uint16
}

// gate is the two layers.
type gate struct {
	first  *bpf.Sandbox
	second *netfilter.Sandbox
}

func (g gate) Open(addr netip.Addr, ports []policy.Ports) error {
	g.second.Open(addr, ports)
	return g.first.Open(addr, ports)
}

func (g gate) Close(addr netip.Addr) error {
	g.second.Close(addr)
	return g.first.Close(addr)
}

// Add enters a sandbox in the nftables table and the resolver.
func (h *Host) Add(c Config) (s *Sandbox, err error) {
	s = &Sandbox{config: c, host: h, container: newContainer(c.Container)}
	reporter := netfilter.Reporter{
		Refused: s.onRefusal,
		Lost:    func(n uint64) { c.Record(audit.Lost(n, refusalsLost)) },
	}
	s.gate = gate{c.Maps, h.Firewall.Add(c.Cgroups.All, c.Cgroups.Proxy, c.Policy(), c.Maps.Opened(), reporter)}
	s.names, err = h.resolver.Add(resolver.Config{
		Policy: c.Policy(), Gate: s.gate, Opened: c.Maps.Opened(), Dir: c.Dir, Container: s.container,
		Record: func(facts audit.Facts) {
			facts.Process.UID = c.UID
			c.Record(audit.Event{Facts: facts})
		},
	})
	if err != nil {
		s.gate.second.Remove()
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.names[c.Cgroups.Work] = s.names
	return s, nil
}

// Remove follows the end of the sandbox's processes.
func (s *Sandbox) Remove() {
	s.names.Close(false)
	s.gate.second.Remove()
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	delete(s.host.names, s.config.Cgroups.Work)
}

// Leave saves the sandbox's lookups for the next daemon.
func (s *Sandbox) Leave() { s.names.Close(true) }

// Prime looks up the policy's names for a tree that is being attached. A running program has addresses cached,
// and will not ask for them again.
func (s *Sandbox) Prime() { s.names.Prime(s.config.Policy().Names()) }

// KnownAs returns the names that are known to lead to an address.
func (s *Sandbox) KnownAs(addr netip.Addr) []string { return s.names.KnownAs(addr) }

// Change switches each layer from old to next in one step. In between, only what both allow gets through. It calls
// switched as soon as next holds, and returns the connections that are still to be cut.
func (s *Sandbox) Change(old, next *policy.Policy, switched func()) (stale Stale, err error) {
	if err := s.divertUnder(next); err != nil {
		return stale, errors.Join(err, s.divertUnder(old))
	}
	err = s.names.Change(next, func(open map[netip.Addr][]policy.Ports) error {
		if err := s.gate.first.Change(next, open); err != nil {
			return fmt.Errorf("change the network rules: %w", err)
		}
		s.gate.second.Change(next, open)
		switched()
		// No more such sockets can be made now, and the resolver still knows their names.
		unseen := s.spaces().OnNetwork(func() error {
			stale = s.findStale(old, next)
			return nil
		})
		stale.incomplete = errors.Join(stale.incomplete, unseen)
		return nil
	})
	if err != nil {
		return stale, errors.Join(err, s.divertUnder(old))
	}
	return stale, nil
}

// Concerns reports whether an event of the kernel is one for [Sandbox.Report].
func Concerns(e bpf.Event) bool {
	return e.Type == bpf.Connect || e.Type == bpf.Name || e.Type == bpf.Accept || e.Type == bpf.Destroy
}

// Report records an event of the kernel.
func (s *Sandbox) Report(e bpf.Event) {
	switch e.Type {
	case bpf.Connect:
		s.onConnection(e)
	case bpf.Name:
		s.onStream(e)
	case bpf.Destroy:
		s.onDoomed(e)
	case bpf.Accept:
		d := policy.Decision{Allowed: e.Allowed, Waived: e.Allowed, Rule: notAPeer.Rule}
		facts := audit.Decided(audit.Net, audit.OpAccept, e.Peer.Addr().String(), d)
		facts.Detail = "to port " + strconv.Itoa(int(e.Peer.Port()))
		s.record(e, facts)
	}
}

// Flush records the connections that still wait for a name, for a reader who must see all events so far.
func (s *Sandbox) Flush() { s.unnamed.flush() }

func (s *Sandbox) record(e bpf.Event, facts audit.Facts) {
	s.config.Record(events.FromKernel(e, facts, "cgroup"))
}

func (s *Sandbox) onRefusal(r netfilter.Refusal) {
	if s.host.namesOf(s.config.Cgroups.Work) == nil {
		return // it has no resolver yet, nor any process
	}
	facts := s.connection(bpf.Event{Peer: r.To, UDP: r.UDP})
	facts.Layer = "nftables"
	s.config.Record(audit.Event{Facts: facts})
}
