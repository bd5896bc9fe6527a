package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	maxPatternSize  = 4096
	maxAlternatives = 256
	special         = `*?[]{}\`
)

// Escape returns the pattern that matches path and no other.
func Escape(path string) string {
	if !strings.ContainsAny(path, special) {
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

// literal returns the one name that pattern matches, if it has no wildcard.
func literal(pattern string) (string, bool) {
	if !strings.ContainsAny(pattern, `*?[\`) {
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

func components(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func checkPath(pattern string) error {
	if len(pattern) > maxPatternSize {
		return fmt.Errorf("a path is longer than %d bytes; name a folder above it", maxPatternSize)
	}
	if first, _, _ := strings.Cut(pattern, "/"); first == "$HOME" || first == "${HOME}" {
		return fmt.Errorf("%q: write ~ for the home folder", pattern)
	}
	spellings, err := expandBraces(pattern)
	if err != nil {
		return fmt.Errorf("%q: %w", pattern, err)
	}
	for _, spelling := range spellings {
		if err := checkStart(spelling); err != nil {
			return err
		}
		wild := false
		for _, c := range components(spelling) {
			if _, err := componentTokens(nil, c); err != nil {
				return fmt.Errorf("%q: %w", pattern, err)
			}
			if c == ".." && wild {
				return fmt.Errorf("%q: .. cannot follow a wildcard; name the folder directly", pattern)
			}
			_, plain := literal(c)
			wild = wild || !plain
		}
	}
	return nil
}

// checkStart refuses the starts of a path that would not mean what they seem to.
func checkStart(pattern string) error {
	first, rest, _ := strings.Cut(pattern, "/")
	switch parts := components(rest); {
	case strings.HasPrefix(first, "~") && first != "~":
		return fmt.Errorf("%q names another user's home; write its absolute path", pattern)
	case strings.HasPrefix(first, "$") && !slices.Contains(placeNames, first):
		return fmt.Errorf("%q is not a place that agentd knows, and the environment is not expanded; %s", first, suggest(first, placeNames))
	case first == "" && len(parts) > 1 && parts[0] == "proc" && (parts[1] == "self" || parts[1] == "thread-self"):
		return fmt.Errorf("%q would never match, since the kernel resolves /proc/%s to a number; write /proc/* in its place", pattern, parts[1])
	}
	return nil
}

// spelledSize returns the length of a checked pattern once its braces are expanded.
func spelledSize(pattern string) (size int) {
	spellings, _ := expandBraces(pattern)
	for _, spelling := range spellings {
		size += len(spelling)
	}
	return size
}

// expandBraces returns pattern once for each choice among its {a,b} groups.
func expandBraces(pattern string) ([]string, error) {
	depth, cuts := 0, []int(nil)
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case c == '/' && depth > 0:
			return nil, errors.New("{a,b} stays within one component; write two rules")
		case c == '{':
			if depth++; depth == 1 {
				cuts = append(cuts, i)
			}
		case c == ',' && depth == 1:
			cuts = append(cuts, i)
		case c == '}' && depth == 0:
			return nil, errors.New(`a } has no {; write \} for the character itself`)
		case c == '}':
			if depth--; depth == 0 {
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
		more, err := expandBraces(pattern[:cuts[0]] + pattern[cuts[i]+1:cuts[i+1]] + pattern[cuts[len(cuts)-1]+1:])
		if err != nil {
			return nil, err
		}
		if all = append(all, more...); len(all) > maxAlternatives {
			return nil, fmt.Errorf("its braces spell more than %d paths; use * instead", maxAlternatives)
		}
	}
	return all, nil
}
