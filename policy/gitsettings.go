package policy

import (
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/go-git/gcfg/v2"
)

// gitSettings are the settings that name other files. Any that git might heed counts, whatever its condition.
type gitSettings struct {
	hooksPaths, includes []string
	workTree             string
}

// gitHeader matches a [section "subsection"] at the start of a line.
var gitHeader = lazyRegexp(`^\s*\[([\w.-]+)(?:\s+"(?:[^"\\]|\\.)*")?\]`)

func parseGitSettings(text string) (s gitSettings, err error) {
	if len(text) > maxGitFile {
		return s, errors.New("it is larger than 1 MiB")
	}
	if gcfg.ReadWithCallback(strings.NewReader(plainGitSyntax(text)), s.set) != nil {
		return s, errors.New("its syntax is wrong") // gcfg's positions are those of the rewritten text
	}
	if strings.ContainsRune(strings.Join(s.hooksPaths, "")+strings.Join(s.includes, "")+s.workTree, utf8.RuneError) {
		return s, errors.New("a path in it is not UTF-8")
	}
	return s, nil
}

func (s *gitSettings) set(section, _, key, value string, _ bool) error {
	if value == "" {
		return nil
	}
	switch strings.ToLower(strings.TrimPrefix(section, "x-") + "." + key) {
	case "core.hookspath":
		s.hooksPaths = append(s.hooksPaths, value)
	case "include.path", "includeif.path":
		s.includes = append(s.includes, value)
	case "core.worktree":
		s.workTree = value
	}
	return nil
}

// plainGitSyntax rewrites what git takes and gcfg does not: other encodings, a setting before the first header or
// on a header's line, any escape in a subsection, and a section that starts with a digit. Headers become [x-SECTION].
func plainGitSyntax(text string) string {
	var plain strings.Builder
	plain.WriteString("[x]\n")
	continued := false
	for line := range strings.Lines(strings.ToValidUTF8(strings.TrimPrefix(text, "\ufeff"), "\ufffd")) {
		if !continued {
			line = gitHeader().ReplaceAllString(line, "[x-$1]\n")
		}
		plain.WriteString(line)
		continued = strings.HasSuffix(strings.TrimRight(line, "\r\n"), `\`)
	}
	return plain.String()
}
