package importer

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// syntax is a way in which the settings write patterns. Braces are expanded beforehand.
type syntax int

const (
	// sandboxGlob has no escapes, and its ** crosses folders even inside a name.
	sandboxGlob syntax = iota
	// gitignore is that of Read and Edit rules, and within one component that of fence and Codex.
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
	case strings.ContainsAny(piece[1:len(piece)-1], `[]\{}!^`) || compose.Check(policy.FilesDeny, "/"+piece) != nil:
		return "?", false
	}
	return piece, true
}

// syntaxOf returns the syntax of a path of fence's or Codex's, where a backslash escapes only in a pattern.
func syntaxOf(name string) syntax {
	if strings.ContainsAny(name, "*?[") {
		return gitignore
	}
	return sandboxGlob
}

// innerChoice matches braces that hold a comma, and no other braces.
var innerChoice = regexp.MustCompile(`\{([^{}]*,[^{}]*)\}`)

// expandBraces returns name as it is, and once for each choice among its {a,b} groups. It reports false
// if those are too many.
func expandBraces(name string) ([]string, bool) {
	names := []string{name}
	for pending := []string{name}; len(pending) > 0; pending = pending[1:] {
		next := pending[0]
		at := innerChoice.FindStringSubmatchIndex(next)
		if at == nil {
			names = append(names, next)
			continue
		}
		for choice := range strings.SplitSeq(next[at[2]:at[3]], ",") {
			pending = append(pending, next[:at[0]]+choice+next[at[1]:])
		}
		if len(names)+len(pending) > maxSpellings {
			return nil, false
		}
	}
	return slices.Compact(names), true
}

// inAnyCase returns a policy's pattern with each ASCII letter in both cases.
func inAnyCase(pattern string) string {
	return pieces[gitignore].ReplaceAllStringFunc(pattern, func(piece string) string {
		lower, upper := strings.ToLower(piece), strings.ToUpper(piece)
		switch {
		case lower == upper:
		case piece[0] == '[':
			return "?"
		case len(piece) == 1:
			return "[" + lower + upper + "]"
		}
		return piece
	})
}

func hasCaseBeyondASCII(r rune) bool { return r > unicode.MaxASCII && unicode.SimpleFold(r) != r }

// mayOverlap reports whether a name could match both patterns, in any case. Their wildcards are * and ?.
func mayOverlap(a, b string) bool {
	const wildcards = "*?"
	a, b = strings.ToLower(a), strings.ToLower(b)
	if !strings.ContainsAny(a, wildcards) {
		a, b = b, a
	}
	if !strings.ContainsAny(b, wildcards) {
		matches, err := path.Match(a, b)
		return matches || err != nil
	}
	startA, startB := a[:strings.IndexAny(a, wildcards)], b[:strings.IndexAny(b, wildcards)]
	endA, endB := a[strings.LastIndexAny(a, wildcards)+1:], b[strings.LastIndexAny(b, wildcards)+1:]
	return (strings.HasPrefix(startA, startB) || strings.HasPrefix(startB, startA)) &&
		(strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA))
}
