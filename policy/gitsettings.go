package policy

import (
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/go-git/gcfg/v2/scanner"
	"github.com/go-git/gcfg/v2/token"

	"github.com/agentd/agentd/internal/text"
)

// gitSettings are the settings that name other files. Any that git might heed counts, whatever its condition.
type gitSettings struct {
	hooksPaths, includes []string
	workTree             string
}

var (
	errGitSyntax = errors.New("its syntax is wrong")
	// gitPadding is what git skips at the start of a value.
	gitPadding  = text.LazyRegexp(`^(""|\\\n|[ \t\r])*`)
	gitUnquoter = strings.NewReplacer(`"`, "", "\\\n", "", `\\`, `\`, `\"`, `"`, `\n`, "\n", `\t`, "\t", `\b`, "\b")
)

// parseGitSettings uses gcfg's scanner alone. Its parser refuses forms that git takes, such as a setting on a
// header's line, and imports encoding/gob, which would slow the start of every program that links this package.
func parseGitSettings(text string) (s gitSettings, err error) {
	if len(text) > maxGitFile {
		return s, errors.New("it is larger than 1 MiB")
	}
	source := []byte(strings.ToValidUTF8(text, "\ufffd")) // git takes any encoding
	var in scanner.Scanner
	file, err := token.NewFileSet().AddFile("", 1, len(source))
	if err != nil || strings.ContainsRune(text, 0) || in.Init(file, source, nil, 0) != nil {
		return s, errGitSyntax
	}
	var header strings.Builder
	var section, key string
	inHeader := false
	for previous := token.EOL; previous != token.EOF; {
		in.ErrorCount = 0
		_, next, literal, err := in.Scan()
		switch {
		case err != nil, inHeader && (next == token.EOL || next == token.EOF || next == token.ASSIGN):
			return s, errGitSyntax
		case next == token.LBRACK:
			header.Reset()
			inHeader = true
		case inHeader && next == token.RBRACK:
			section, inHeader = strings.ToLower(header.String()), false
		case inHeader && next == token.STRING: // a subsection, in which git takes any escape
		case inHeader:
			header.WriteString(literal) // a digit at its start is a token of its own
		case in.ErrorCount > 0, next == token.RBRACK, next == token.STRING && previous != token.ASSIGN:
			return s, errGitSyntax
		case next == token.IDENT:
			key = strings.ToLower(literal)
		case next == token.STRING:
			s.set(section, key, gitUnquoter.Replace(gitPadding().ReplaceAllString(literal, "")))
		}
		previous = next
	}
	if strings.ContainsRune(strings.Join(s.hooksPaths, "")+strings.Join(s.includes, "")+s.workTree, utf8.RuneError) {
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
