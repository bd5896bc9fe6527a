package policy

import (
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/text/settings"
)

// gitSettings are the settings that name other files. Any that git might heed counts, whatever its condition.
type gitSettings struct {
	hooksPaths, includes []string
	workTree             string
}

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
	}
}
