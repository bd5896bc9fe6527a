package importer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// syntax is a way in which the settings write patterns. Neither has braces.
type syntax int

const (
	// sandboxGlob has no escapes, and its ** crosses folders even inside a name.
	sandboxGlob syntax = iota
	// gitignore is that of Read and Edit rules.
	gitignore
)

// pieces splits a component into runs of stars, classes, escapes and single characters.
var pieces = map[syntax]*regexp.Regexp{
	sandboxGlob: regexp.MustCompile(`(?s)\*+|\[[^\]]+\]|.`),
	gitignore:   regexp.MustCompile(`(?s)\*+|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\\.|.`),
}

// spell returns the policy's patterns for one component of a path. A restriction gets as many as it
// takes to cover all that the component may mean. Anything else gets one, which covers no more.
func (s syntax) spell(component string, restricts bool) []string {
	if component == "**" {
		return []string{component}
	}
	patterns := []string{""}
	exact := true
	for _, piece := range pieces[s].FindAllString(component, -1) {
		pattern, same := spellPiece(piece)
		exact = exact && same
		crosses := restricts && s == sandboxGlob && strings.HasPrefix(piece, "**")
		for i, start := range slices.Clone(patterns) {
			patterns[i] = start + pattern
			if crosses && len(patterns) <= maxSpellings { // with more, the path is refused
				patterns = append(patterns, start+"*/**/*")
			}
		}
	}
	switch {
	case exact:
		return patterns
	case restricts:
		return append(patterns, glob.Escape(component))
	}
	return []string{glob.Escape(component)}
}

// spellPiece also reports whether the pattern means the same as the piece. If not, it means more.
func spellPiece(piece string) (pattern string, same bool) {
	switch {
	case piece[0] == '*', piece == "?":
		return piece[:1], true
	case len(piece) == 1:
		return glob.Escape(piece), true
	case piece[0] == '\\':
		return glob.Escape(piece[1:]), true
	case piece[0] != '[':
		return piece, true
	case strings.ContainsAny(piece[1:len(piece)-1], `[]\{}`) || compose.Check(policy.FilesDeny, "/"+piece) != nil:
		return "?", false
	}
	return piece, true
}
