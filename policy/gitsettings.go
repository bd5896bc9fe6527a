package policy

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/text/settings"
)

// gitSettings are the settings that name other files. Any that git might heed counts, whatever its condition.
type gitSettings struct {
	hooksPaths, includes, templates []string
	// commands are those that git runs without being asked to.
	commands []string
	workTree string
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
	}
	if !utf8.ValidString(strings.Join(s.hooksPaths, " ") + " " + strings.Join(s.includes, " ") + " " + s.workTree) {
		return s, errors.New("a path in it is not UTF-8")
	}
	return s, nil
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
	case section == "init" && key == "templatedir":
		s.templates = append(s.templates, value)
	case section != "alias" && slices.Contains(commandKeys, key):
		s.commands = append(s.commands, value)
	}
}
