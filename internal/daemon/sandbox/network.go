package sandbox

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/netfilter"
	"github.com/agentd/agentd/policy"
)

const refusalsLost = "The nftables table refused packets faster than they could be read."

// gate keeps one sandbox's two network layers in step.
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

// change switches each layer in one step. In between, only what both policies allow gets through.
func (g gate) change(p *policy.Policy, open map[netip.Addr][]policy.Ports) error {
	if err := g.first.Change(p, open); err != nil {
		return err
	}
	g.second.Change(p, open)
	return nil
}

// openGate enters the sandbox in the second layer, with what an earlier daemon left open in the first.
func (s *Sandbox) openGate(proxy uint64) error {
	id, err := s.group.ID()
	if err == nil {
		lost := func(n uint64) { s.add(audit.Lost(n, refusalsLost)) }
		reporter := netfilter.Reporter{Refused: s.onRefusal, Lost: lost}
		s.gate = gate{s.net, s.m.firewall.Add(id, proxy, s.policy(), s.net.Opened(), reporter)}
	}
	return err
}

func (s *Sandbox) onRefusal(r netfilter.Refusal) {
	if s.m.inCgroup(s.cgroupID) == nil {
		return // it has no resolver yet, nor any process
	}
	facts := s.connection(bpf.Event{Peer: r.To, UDP: r.UDP})
	facts.Layer = "nftables"
	s.add(audit.Event{Facts: facts})
}

func (m *Manager) newFirewall() (*netfilter.Table, error) {
	describe := func(g cgroup.Group) (netfilter.Cgroup, error) {
		id, err := g.ID()
		return netfilter.Cgroup{ID: id, Depth: strings.Count(m.tree.Name(g), "/")}, err
	}
	// If the daemon cannot find its own cgroup, the table's trial fails and says so.
	group, _ := m.tree.Own()
	own, _ := describe(group)
	tree, err := describe(m.tree.Group)
	name := m.tree.Label()
	config := netfilter.Config{
		Name: name, Tree: tree, Own: own,
		Restored: func(why string) { m.note("firewall", "The nftables table "+name+" was made again. "+why) },
		Failed: func(err error) {
			m.note("firewall", fmt.Sprintf("The BPF programs hold the network rules alone, without an nftables table: %v.", err))
		},
		Lost:   func(n uint64) { m.Log.Add(audit.Lost(n, refusalsLost)) },
		Strays: m.loseStrays,
	}
	return netfilter.New(config), err
}

// syncEvents returns when what the kernel has reported so far is on its way to the log.
func (m *Manager) syncEvents() {
	m.events.Sync()
	m.firewall.Sync()
}
