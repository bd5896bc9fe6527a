package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/agentd/agentd/internal/daemon/view/mirror"
	"github.com/agentd/agentd/policy"
)

// newMirrors returns the set in which the folders are shown that are granted while the sandbox runs.
func (s *Sandbox) newMirrors() *mirror.Set {
	return &mirror.Set{
		Dir: s.m.views.Dir, Inside: s.view.Do, Workspace: s.record.Workspace, Files: s.files,
		Follower: &s.m.views.Follower, Alive: s.life.alive, Announce: s.helpers.broker.Mirror,
		Processes: s.groups.work.Processes, Still: s.still, OnMoved: s.followFolders,
		Warn: s.tellFault,
	}
}

func (s *Sandbox) followFolders() {
	if err := s.life.do(s.rules.FollowFolders); err != nil {
		s.abort("a granted folder was moved, and could not be taken back", err)
	}
}

// stillMark is there while the daemon, and no person, has the sandbox frozen.
func (s *Sandbox) stillMark() string { return filepath.Join(s.helpers.dir, "still") }

// still runs work while the sandbox is frozen. Call it in a turn. Should it not freeze, one of its calls may fail.
func (s *Sandbox) still(work func()) {
	if s.groups.work.Paused() {
		work()
		return
	}
	_ = os.WriteFile(s.stillMark(), nil, 0o600) // without it, a crash leaves the sandbox paused
	_ = s.groups.work.Freeze(true)
	work()
	s.endStill()
}

func (s *Sandbox) endStill() {
	if err := s.groups.work.Freeze(false); err != nil {
		s.tellFault(fmt.Sprintf("The sandbox stays paused: %v.", err))
	}
	_ = os.Remove(s.stillMark()) // it may not have been made
}

// resumeStill thaws a sandbox that an earlier daemon had frozen for a moment.
func (s *Sandbox) resumeStill() {
	if _, err := os.Lstat(s.stillMark()); err == nil {
		s.endStill()
	}
}

// withMirrorVariables adds to env what a command needs for granted folders. git looks for a repository only as far up
// as the device stays the same, and the top of a mirror is on another.
func (s *Sandbox) withMirrorVariables(env map[string]string) map[string]string {
	if s.record.Plan.Spares == "" {
		return env
	}
	more := map[string]string{"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}
	maps.Copy(more, env)
	return more
}

// takesFolders reports whether any folder can be granted to the sandbox now.
func (s *Sandbox) takesFolders() bool {
	p, plan := s.policy(), &s.record.Plan
	kernelAllows := plan.Domain.Absent() || plan.Spares != "" || plan.TrapReads != ""
	return kernelAllows && p.Grants() != policy.GrantsNone && !p.AuditOnly && s.life.is(running)
}
