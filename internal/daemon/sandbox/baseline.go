package sandbox

import (
	"fmt"
	"os"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/linux/notice"
	"github.com/agentd/agentd/internal/linux/proc"
)

// spreadBaseline brings the baseline in force to the running sandboxes. Those that take long get it after the return.
func (m *Manager) spreadBaseline() {
	together(patience, m.matching(func(*Sandbox) bool { return true }), func(s *Sandbox) {
		if err := s.life.do(s.followBaseline); err != nil && s.life.alive.Err() == nil {
			s.abort("it could neither take the new baseline nor be paused", err)
		}
	})
}

// Behind returns the number of sandboxes that could not take the baseline in force.
func (m *Manager) Behind() int {
	return len(m.matching(func(s *Sandbox) bool { return s.behind.Load() }))
}

// followBaseline pauses a sandbox that cannot take the baseline in force. Call it in a turn.
func (s *Sandbox) followBaseline() error {
	digest := s.m.Organisation().BaselineDigest
	if s.life.is(building) || s.behind.Load() && s.refusedBaseline == digest { // one that starts later will read it
		return nil
	}
	refusal := s.takeBaseline()
	if refusal == nil || s.life.alive.Err() != nil {
		return nil
	}
	s.refusedBaseline = digest
	if err := s.rules.EndGrants(); err != nil { // or the broker might have frozen it, and would thaw it later
		return err
	}
	if err := s.groups.work.Freeze(true); err != nil {
		return err
	}
	reason := fmt.Sprintf("The sandbox cannot take the administrator's new baseline: %v.", refusal)
	s.events.Add(events.Lifecycle(audit.OpPause, "baseline", reason))
	s.events.Flush()
	if main := s.record.Main; main != nil {
		stderr, _ := os.Readlink(proc.Path(main.PID, "fd/2")) // without a terminal there is nobody to tell
		notice.Terminal{Path: stderr, Owner: s.record.User.UID}.Write(reason +
			" It is paused; end it with agentctl kill " + s.record.ID + ", and start it again.")
	}
	return nil
}

// takeBaseline does nothing if the sandbox has the one in force already. Call it in a turn.
func (s *Sandbox) takeBaseline() (err error) {
	if o := s.m.Organisation(); o.BaselineDigest != s.record.Rules.Baseline {
		err = s.rules.TakeBaseline(s.life.alive, o.baseline, s.environments)
	}
	s.behind.Store(err != nil)
	return err
}

// checkResume lets only root resume a sandbox that lacks the baseline in force. Call it in a turn.
func (s *Sandbox) checkResume(c api.Caller) error {
	if err := s.takeBaseline(); err != nil && !c.IsRoot() {
		return api.Forbidden.Errorf("sandbox %s cannot take the administrator's baseline (%v); "+
			"kill it and start a new one, or ask root to resume it", s.record.ID, err)
	}
	return nil
}

// environments returns the variables of all of the sandbox's processes.
func (s *Sandbox) environments() (entries []string) {
	pids, _ := s.groups.work.Processes() // none, if it is just ending
	for _, pid := range pids {
		own, _ := proc.Strings(pid, "environ") // it may have ended
		entries = append(entries, own...)
	}
	return entries
}
