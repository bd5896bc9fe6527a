package sandbox

import (
	"errors"
	"fmt"
	"os"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/daemon/hostgit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// placeGit gives the site its folder for git.allow, so it precedes binding.
func (s *Sandbox) placeGit(rules *policy.Rules) error {
	if !rules.UsesGit() || rules.AuditOnly {
		return nil
	}
	s.record.Site.Git = s.m.folder.Git(s.record.ID)
	return errors.Join(os.Mkdir(s.record.Site.Git, 0o700), os.Chmod(s.record.Site.Git, 0o755))
}

// linkGit fills that folder, and says what a tree must do itself if no variable can be set for it.
func (s *Sandbox) linkGit(mode api.Mode) (warnings []string, err error) {
	switch site := s.record.Site; {
	case site.Git == "" && s.record.Rules.UsesGit():
		return []string{"git.allow is not used under --audit-only, where git can reach your keys by itself"}, nil
	case site.Git == "":
		return nil, nil
	}
	if err := hostgit.WriteLinks(s.record.Site, s.policy()); err != nil {
		return nil, fmt.Errorf("set up git.allow: %w", err)
	}
	if mode == api.Launch {
		return nil, nil
	}
	command := text.Command([]string{"git", "-c", "include.path=" + s.gitSettings()})
	return []string{"a running process's environment cannot be changed, so git.allow applies only where git is " +
		"started as: " + command}, nil
}

// gitSettings returns the file that git inside must include, or "".
func (s *Sandbox) gitSettings() string {
	if s.record.Site.Git == "" {
		return ""
	}
	return hostgit.SettingsFile(s.record.Site)
}

// Git returns what makes its calls under git.allow.
func (s *Sandbox) Git() *hostgit.Calls { return s.git }
