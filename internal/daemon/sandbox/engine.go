package sandbox

import (
	"errors"
	"fmt"

	"github.com/agentd/agentd/landlock"
)

const (
	autoEngine     = "auto"
	lsmEngine      = "lsm"
	landlockEngine = "landlock"
)

// Engines lists what can be asked to enforce the rules for files, sockets and processes.
var Engines = []string{autoEngine, lsmEngine, landlockEngine}

func engineName(lsm bool) string {
	if lsm {
		return lsmEngine
	}
	return landlockEngine
}

// chooseEngine settles the engine of new sandboxes. Those that are adopted keep their own.
func (m *Manager) chooseEngine() error {
	var noLandlock error
	m.abi, noLandlock = landlock.ABI()
	inUse := false
	for _, id := range m.tree.Sandboxes() {
		r, err := m.state.load(id)
		inUse = inUse || r.Plan.LSM || errors.Is(err, errNewerFormat)
	}
	if m.Engine != landlockEngine || inUse {
		probe := m.tree.Child(probeName)
		if err := probe.Create(); err != nil {
			return err
		}
		m.noLSM = m.kernel.StartLSM(string(probe))
		if err := probe.Remove(); err != nil {
			return err
		}
	}
	m.lsm = m.Engine != landlockEngine && m.noLSM == nil
	switch {
	case m.lsm:
		return nil
	case m.Engine == lsmEngine:
		return fmt.Errorf("the lsm engine cannot work here: %w", m.noLSM)
	case noLandlock != nil && m.noLSM != nil:
		return fmt.Errorf("neither engine can work here. landlock: %w. lsm: %w", noLandlock, m.noLSM)
	case noLandlock != nil:
		return noLandlock
	case inUse:
		return nil
	}
	return m.kernel.StopLSM()
}

// retreat takes out of the kernel what a daemon that cannot start has put there, unless sandboxes
// rely on it.
func (m *Manager) retreat() error {
	if len(m.tree.Sandboxes()) > 0 {
		return nil
	}
	return m.Teardown()
}
