// Package glob is the patterns by which a policy names paths: their syntax, their tokens for an automaton,
// and where they lead on the file system.
package glob

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

const (
	maxAlternatives = 256
	special         = `*?[]{}\`
)

// hasSpecial is asked of each name in each rule, and is several times as quick as [strings.ContainsAny].
func hasSpecial(s string) bool {
	for i := range len(s) {
		switch s[i] {
		case '*', '?', '[', ']', '{', '}', '\\':
			return true
		}
	}
	return false
}

// Escape returns the pattern that matches path and no other.
func Escape(path string) string {
	if !hasSpecial(path) {
		return path
	}
	var b strings.Builder
	for i := range len(path) {
		if strings.IndexByte(special, path[i]) >= 0 {
			b.WriteByte('\\')
		}
		b.WriteByte(path[i])
	}
	return b.String()
}

// Literal returns the one name that pattern matches, if it has no wildcard.
func Literal(pattern string) (string, bool) {
	if !hasSpecial(pattern) {
		return pattern, true
	}
	var b strings.Builder
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '*' || c == '?' || c == '[':
			return "", false
		case c == '\\' && i+1 < len(pattern):
			i++
		}
		b.WriteByte(pattern[i])
	}
	return b.String(), true
}

// LiteralPrefix returns the path that a clean, absolute pattern starts with, before any component with a wildcard.
func LiteralPrefix(pattern string) string {
	for ; ; pattern = path.Dir(pattern) {
		if name, ok := Literal(pattern); ok {
			return name
		}
	}
}

// Components splits a path or a pattern at its slashes.
func Components(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" })
}

// Expand returns pattern once for each choice among its {a,b} groups.
func Expand(pattern string) ([]string, error) {
	depth, cuts := 0, []int(nil)
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case c == '/' && depth > 0:
			return nil, errors.New("{a,b} stays within one component; write two rules")
		case c == '{':
			depth++
			if depth == 1 {
				cuts = append(cuts, i)
			}
		case c == ',' && depth == 1:
			cuts = append(cuts, i)
		case c == '}' && depth == 0:
			return nil, errors.New(`a } has no {; write \} for the character itself`)
		case c == '}':
			depth--
			if depth == 0 {
				return expandGroup(pattern, append(cuts, i))
			}
		}
	}
	if depth > 0 {
		return nil, errors.New(`a { has no }; write \{ for the character itself`)
	}
	return []string{pattern}, nil
}

// expandGroup expands the group whose braces and commas stand at cuts, and then the rest.
func expandGroup(pattern string, cuts []int) ([]string, error) {
	if len(cuts) == 2 {
		return nil, errors.New(`{} needs two choices or more; write \{ and \} for the characters themselves`)
	}
	var all []string
	for i := range cuts[1:] {
		more, err := Expand(pattern[:cuts[0]] + pattern[cuts[i]+1:cuts[i+1]] + pattern[cuts[len(cuts)-1]+1:])
		if err != nil {
			return nil, err
		}
		all = append(all, more...)
		if len(all) > maxAlternatives {
			return nil, fmt.Errorf("its braces spell more than %d paths; use * instead", maxAlternatives)
		}
	}
	return all, nil
}

// Within reports whether the clean path name is dir or lies beneath it. Nothing is within "".
func Within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, strings.TrimSuffix(dir, "/"))
	return dir != "" && (name == dir || ok && strings.HasPrefix(rest, "/"))
}
