package policy

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/git/remote"
	"github.com/agentd/agentd/internal/text/settings"
)

// gitSettings are the settings that name other files. Any that git might heed counts, whatever its condition.
type gitSettings struct {
	hooksPaths, includes, templates []string
	// commands are those that git runs without being asked to.
	commands []string
	workTree string
	remotes  map[string]GitRemote
	// identity has the names and addresses of the user and the committer.
	identity []string
}

// commandKeys end the names of the settings that hold a command.
var commandKeys = strings.Fields(`askpass clean command defaultkeycommand difffilter driver editor external fsmonitor
	helper pager process program smudge sshcommand textconv`)

func parseGitSettings(text string) (s gitSettings, err error) {
	list, _, err := settings.ParseGit(text)
	if err != nil {
		return s, err
	}
	for _, setting := range list {
		s.set(setting.Section, setting.Name, setting.Value)
		s.addRemote(setting)
	}
	if !utf8.ValidString(strings.Join(s.hooksPaths, " ") + " " + strings.Join(s.includes, " ") + " " + s.workTree) {
		return s, errors.New("a path in it is not UTF-8")
	}
	return s, nil
}

func (s *gitSettings) addRemote(setting settings.GitSetting) {
	name, err := strconv.Unquote(setting.Subsection)
	if setting.Section != "remote" || err != nil || setting.Name != "url" && setting.Name != "pushurl" {
		return
	}
	if s.remotes == nil {
		s.remotes = map[string]GitRemote{}
	}
	r := s.remotes[name]
	r.Name = name
	if setting.Name == "url" {
		r.Fetch = append(r.Fetch, remote.WithoutLogin(setting.Value))
	} else {
		r.Push = append(r.Push, remote.WithoutLogin(setting.Value))
	}
	s.remotes[name] = r
}

func (s *gitSettings) set(section, key, value string) {
	switch {
	case value == "":
	case section == "core" && key == "hookspath":
		s.hooksPaths = append(s.hooksPaths, value)
	case section == "core" && key == "worktree":
		s.workTree = value
	case (section == "include" || section == "includeif") && key == "path":
		s.includes = append(s.includes, value)
	case (section == "user" || section == "committer") && (key == "name" || key == "email"):
		s.identity = append(s.identity, value)
	case section == "init" && key == "templatedir":
		s.templates = append(s.templates, value)
	case section != "alias" && slices.Contains(commandKeys, key):
		s.commands = append(s.commands, value)
	}
}
