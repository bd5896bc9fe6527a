package sandbox

import (
	"fmt"
	"path/filepath"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/daemon/view"
)

// placeCopies gives the site its folder for copies of settings, so it precedes binding. A tree that is attached gets
// none, since no variable can lead it there.
func (s *Sandbox) placeCopies(first *candidate) (err error) {
	site := &s.record.Site
	switch {
	case s.view != nil:
		site.Copies = filepath.Join(s.m.folder.View(), "settings")
	case first.mode == api.Launch:
		site.Copies, err = s.makeFolder(s.m.folder.Settings(s.record.ID), ownership{mode: 0o755})
	}
	return err
}

// writeSnapshots leaves them for the sandbox's user alone to read.
func (s *Sandbox) writeSnapshots() error {
	forUser := ownership{uid: s.record.User.UID, mode: 0o400}
	for _, snapshot := range s.record.Rules.Snapshots {
		if err := s.writeFile(snapshot.Path, snapshot.Text, forUser); err != nil {
			return fmt.Errorf("save the settings without their secrets: %w", err)
		}
	}
	return nil
}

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
