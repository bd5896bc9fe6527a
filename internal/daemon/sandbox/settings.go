package sandbox

import (
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/daemon/view"
)

// keepView shows the user's settings in a furnished view, and follows the files that are saved outside.
func (s *Sandbox) keepView() (faults []string, err error) {
	if s.view == nil {
		return nil, nil
	}
	upkeep := view.Upkeep{Policy: s.policy, Home: s.record.Site.Home, Tell: s.tellFault, Append: s.trustSettings()}
	_, writable := s.record.Plan.Roots()
	upkeep.KernelWrites = writable.Covers
	faults, err = userfs.Do(s.life.alive, s.files, func() ([]string, error) {
		return s.view.Keep(s.life.alive, upkeep)
	})
	return faults, explainView(err)
}

// resumeView catches up with what was saved while no daemon ran. Until then such files are refused.
func (s *Sandbox) resumeView() {
	faults, err := s.keepView()
	if err != nil && s.life.alive.Err() == nil {
		faults = append(faults, "Settings that were saved meanwhile cannot be shown: "+err.Error()+".")
	}
	for _, fault := range faults {
		s.tellFault(fault)
	}
}

func (s *Sandbox) tellFault(fault string) {
	s.events.Add(events.Lifecycle(audit.OpLeftover, "", fault))
}
