package sandbox

import (
	"sync"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
)

// lossBase turns the log's counts of lost events into one sandbox's.
type lossBase struct {
	// unowned is the manager's unownedLoss at the sandbox's start.
	unowned uint64
	// recalled is what earlier daemons recorded as lost.
	recalled uint64
}

// strayCount counts the events that came after their sandbox had gone. The log has them as nobody's, but they
// are known not to be a live sandbox's.
type strayCount struct {
	mu    sync.Mutex
	count uint64
}

// lostEvents returns how many events that may have been this sandbox's are not in the log.
func (s *Sandbox) lostEvents() uint64 {
	unowned := max(s.m.unownedLoss(), s.lost.unowned) - s.lost.unowned
	return s.lost.recalled + s.m.Log.LostOf(s.ID) + unowned
}

// unownedLoss returns how many events were lost that could have been any live sandbox's.
func (m *Manager) unownedLoss() uint64 {
	m.strays.mu.Lock()
	defer m.strays.mu.Unlock()
	return m.Log.LostOf("") - m.strays.count
}

func (m *Manager) loseStrays(count uint64) {
	m.strays.mu.Lock()
	defer m.strays.mu.Unlock()
	m.strays.count += count
	m.Log.Add(audit.Lost(count, "Their sandbox's record was gone."))
}

func (m *Manager) onKernelLoss(cgroup, count uint64) {
	lost := audit.Lost(count, "The kernel's ring buffer was full.")
	s := m.inCgroup(cgroup)
	switch {
	case s != nil:
		s.add(lost)
	case cgroup == bpf.NoCgroup:
		m.Log.Add(lost)
	default:
		m.loseStrays(count)
	}
}
