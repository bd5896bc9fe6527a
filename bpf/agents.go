package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf/obj"
	"github.com/agentd/agentd/policy"
)

// agentsTable is AGENTS_TABLE in c/trace/agents.c. It is the exec table of a cgroup that there never is.
const agentsTable uint64 = math.MaxUint64 - 1

// agentPrograms are attached in this order.
var agentPrograms = []string{obj.AgentsProgOnAgent, obj.AgentsProgOnAgentSpare}

// WatchAgents has the kernel report each of these programs that is executed outside the sandboxes, and kill those that
// are refused. That outlasts the daemon. A later call puts another list in force in one step, and an empty one detaches
// the programs. If it fails, the earlier list holds.
func (k *Kernel) WatchAgents(agents *policy.Agents) error {
	set := programSet{prefix: "agents-", version: obj.AgentsVersion(), attach: k.attachAgents, detach: detachExecCheck}
	if len(agents.List) == 0 {
		return errors.Join(k.detachSet(set, ""), k.dropAgentsTable())
	}
	dir, err := k.attachSet(set)
	if err != nil {
		return fmt.Errorf("load the programs that watch for agents: %w", err)
	}
	if err := k.putTable(agentsTable, newTable(0, agents.Automaton())); err != nil {
		return err
	}
	return k.detachSet(set, dir)
}

// dropAgentsTable looks first, since to delete from that map waits for every processor.
func (k *Kernel) dropAgentsTable() error {
	var id uint32
	if k.tables.Lookup(agentsTable, &id) != nil {
		return nil
	}
	return deleteAll(k.tables, []uint64{agentsTable})
}

func (k *Kernel) attachAgents(dir string) error {
	spec, err := obj.LoadAgents()
	if err != nil {
		return err
	}
	return k.attachToExecs(dir, spec, agentPrograms)
}

// IsUnconfined reports whether a listed agent was executed outside every sandbox. Path is then the program, which may
// be a script, and Data the path that it was executed as. It was killed unless Allowed.
func (e Event) IsUnconfined() bool { return e.Type == Exec && e.Cgroup == NoCgroup }

// Output is a pseudo-terminal that a process had open for writing.
type Output struct {
	// Path is right only where that file system is at /dev/pts.
	Path       string
	FileSystem uint64
	Owner      uint32
}

// Output is for an event for which [Event.IsUnconfined] holds.
func (e Event) Output() (_ Output, has bool) {
	const minorBits, minorMask = 20, 1<<20 - 1
	words := e.Peer.Addr().As16()
	device := binary.NativeEndian.Uint32(words[:])
	return Output{
		Path:       fmt.Sprint("/dev/pts/", e.detail&minorMask),
		FileSystem: unix.Mkdev(device>>minorBits, device&minorMask),
		Owner:      binary.NativeEndian.Uint32(words[4:]),
	}, e.detail != 0
}
