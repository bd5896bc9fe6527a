// Package network holds sandboxes to their rules for hosts. It keeps three things in step: the BPF programs on the
// daemon's cgroup, an nftables table as a second layer, and the resolver, which opens in both the addresses of the
// names that a sandbox may reach. It also words their events.
package network

import (
	"fmt"
	"strings"
	"sync"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/resolver"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/netfilter"
)

const refusalsLost = "The nftables table refused packets faster than they could be read."

// Host is the part that all sandboxes share.
type Host struct {
	// Firewall is to be started once the sandboxes of the last daemon have been added.
	Firewall *netfilter.Table

	tree     cgroup.Tree
	kernel   *bpf.Kernel
	resolver *resolver.Resolver

	treeMu sync.Mutex
	treeID uint64 // of the cgroup that has the programs

	mu    sync.Mutex
	names map[uint64]*resolver.Client // by cgroup
}

// Open takes over the resolver's sockets, so that lookups wait for [Host.Serve]. kernel has its programs on the
// cgroup whose id is treeID.
func Open(tree cgroup.Tree, treeID uint64, kernel *bpf.Kernel, log *events.Log) (h *Host, err error) {
	h = &Host{tree: tree, treeID: treeID, kernel: kernel, names: map[uint64]*resolver.Client{}}
	depth := func(g cgroup.Group) int { return strings.Count(tree.Name(g), "/") }
	// If the daemon cannot find its own cgroup, the table's trial fails and says so.
	own, _ := tree.Own()
	ownID, _ := own.ID()
	name := tree.Label()
	h.Firewall = netfilter.New(netfilter.Config{
		Name:     name,
		Tree:     netfilter.Cgroup{ID: treeID, Depth: depth(tree.Group)},
		Own:      netfilter.Cgroup{ID: ownID, Depth: depth(own)},
		Restored: func(why string) { log.Note(audit.OpFirewall, "The nftables table "+name+" was made again. "+why) },
		Failed: func(err error) {
			const alone = "The BPF programs hold the network rules alone, without an nftables table: "
			log.Note(audit.OpFirewall, alone+err.Error()+".")
		},
		Lost:   func(n uint64) { log.Add(audit.Lost(n, refusalsLost)) },
		Strays: log.LoseStrays,
	})
	h.resolver, err = resolver.Listen(kernel, h.namesOf)
	return h, err
}

// Serve answers lookups from now on. The sandboxes of the last daemon must have been added.
func (h *Host) Serve() { h.resolver.Serve() }

func (h *Host) namesOf(cgroup uint64) *resolver.Client {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.names[cgroup]
}

// MakeGroups makes cgroups beneath the programs, which refuse everything to one that they do not know yet.
func (h *Host) MakeGroups(groups ...cgroup.Group) error {
	h.treeMu.Lock()
	defer h.treeMu.Unlock()
	if _, err := h.tree.ID(); err != nil {
		if err := h.tree.Create(); err != nil {
			return err
		}
	}
	for _, g := range groups {
		if err := g.Create(); err != nil {
			return err
		}
	}
	// A slice that is stopped takes the programs with it, and comes back bare. This is asked last: a
	// tree cannot be replaced without the groups that were just made.
	id, err := h.tree.ID()
	if err != nil || id == h.treeID {
		return err
	}
	if err := h.kernel.AttachNetwork(string(h.tree.Group)); err != nil {
		return fmt.Errorf("put the network programs on %s: %w", h.tree.Group, err)
	}
	h.Firewall.Move(id)
	h.treeID = id
	return nil
}
