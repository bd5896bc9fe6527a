package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/daemon/view"
)

// placeCopies gives the site its folder for copies of settings, so it precedes binding. A tree that is attached gets
// none, since no variable can lead it there.
func (s *Sandbox) placeCopies(first *candidate) error {
	site := &s.record.Site
	switch {
	case s.view != nil:
		site.Copies = filepath.Join(s.m.folder.View(), "settings")
	case first.mode == api.Launch:
		site.Copies = s.m.folder.Settings(s.record.ID)
		return errors.Join(os.Mkdir(site.Copies, 0o700), os.Chmod(site.Copies, 0o755))
	}
	return nil
}

// writeSnapshots leaves them in a folder of root's, for the sandbox's user alone to read.
func (s *Sandbox) writeSnapshots() error {
	for _, snapshot := range s.record.Rules.Snapshots {
		err := os.WriteFile(snapshot.Path, snapshot.Text, 0o400)
		if err := errors.Join(err, os.Chown(snapshot.Path, int(s.record.User.UID), 0)); err != nil {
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
