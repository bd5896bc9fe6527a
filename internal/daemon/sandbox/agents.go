package sandbox

import (
	"github.com/agentd/agentd/internal/daemon/unconfined"
	"github.com/agentd/agentd/policy"
)

// WatchAgents has the kernel act on these programs outside sandboxes. If it fails, the earlier list holds.
func (m *Manager) WatchAgents(agents *policy.Agents) error {
	if err := m.kernel.WatchAgents(agents); err != nil {
		return err
	}
	m.unconfined.Start(agents, m.Log.Add)
	return nil
}

// Unconfined counts the times that it has.
func (m *Manager) Unconfined() map[unconfined.Class]uint64 { return m.unconfined.Counts() }
