package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/automaton"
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
	first, _, _ := strings.Cut(pattern, "/")
	if strings.HasPrefix(first, "~") && first != "~" {
		return fmt.Errorf("%q names another user's home; write its absolute path", pattern)
	}
	if first == "$HOME" || first == "${HOME}" {
		return fmt.Errorf("%q: write ~ for the home folder", pattern)
	}
	if strings.HasPrefix(first, "$") && !slices.Contains(placeNames, first) {
		return fmt.Errorf("%q is not a place that agentd knows, and the environment is not expanded; %s", first, suggest(first, placeNames))
	}
	spellings, err := expandBraces(pattern)
	if err != nil {
		return fmt.Errorf("%q: %w", pattern, err)
	}
	for _, spelling := range spellings {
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

var (
	nameBytes    = automaton.Range(0, 255).Less(automaton.Range('/', '/'))
	continuation = automaton.Range(0x80, 0xbf) // of a UTF-8 character
)

// componentTokens appends the tokens of one component and of the slash that ends it. Automata
// read a path as "usr/bin/x/", so the state after a slash stands for that path and its subtree.
func componentTokens(tokens []automaton.Token, c string) ([]automaton.Token, error) {
	if c == "**" {
		return append(tokens, automaton.Segments('/')), nil
	}
	anyBut := func(s automaton.Set) {
		tokens = append(tokens, automaton.One(nameBytes.Less(continuation).Less(s)), automaton.Many(continuation))
	}
	for i := 0; i < len(c); i++ {
		switch c[i] {
		case '*':
			if strings.HasPrefix(c[i:], "**") {
				return nil, errors.New("** must be a whole component, as in a/**/*.pem; one * stays within a component")
			}
			tokens = append(tokens, automaton.Many(nameBytes))
		case '?':
			anyBut(automaton.Set{})
		case '[':
			set, negated, size, err := parseClass(c[i:])
			if err != nil {
				return nil, err
			}
			if i += size - 1; negated {
				anyBut(set)
			} else {
				tokens = append(tokens, automaton.One(set.Less(automaton.Range('/', '/'))))
			}
		case '\\':
			if i++; i == len(c) || strings.IndexByte(special+`,~$@ `, c[i]) < 0 {
				return nil, errors.New(`\ escapes only one of * ? [ ] { } , ~ $ @ \ and the space; folders are separated by /`)
			}
			fallthrough
		default:
			tokens = append(tokens, automaton.Byte(c[i]))
		}
	}
	return append(tokens, automaton.Byte('/')), nil
}

// parseClass reads the [a-z] at the start of s.
func parseClass(s string) (set automaton.Set, negated bool, size int, err error) {
	end := strings.IndexByte(s, ']')
	if end < 0 {
		return set, false, 0, errors.New(`a [ has no ]; write \[ for the character itself`)
	}
	body := s[1:end]
	if negated = strings.HasPrefix(body, "!") || strings.HasPrefix(body, "^"); negated {
		body = body[1:]
	}
	if body == "" || strings.ContainsFunc(body, func(r rune) bool { return r > 127 || r == '[' || r == '\\' }) {
		return set, false, 0, errors.New("[] holds ASCII characters and ranges, as in [a-z0-9]; use {a,b} for others")
	}
	for len(body) > 0 {
		lo, hi, n := body[0], body[0], 1
		if len(body) >= 3 && body[1] == '-' {
			hi, n = body[2], 3
		}
		if lo > hi {
			return set, false, 0, fmt.Errorf("the range %c-%c runs backwards", lo, hi)
		}
		set, body = set.Or(automaton.Range(lo, hi)), body[n:]
	}
	return set, negated, end + 1, nil
}

// pathTokens returns the tokens of a bound pattern, and how many of them spell each folder above
// it that the pattern gives a name to.
func pathTokens(pattern string) (tokens []automaton.Token, ancestors []int, err error) {
	tokens = make([]automaton.Token, 0, len(pattern)+1)
	parts := components(pattern)
	for i, c := range parts {
		if tokens, err = componentTokens(tokens, c); err != nil {
			return nil, nil, err
		}
		if c != "**" && i+1 < len(parts) {
			ancestors = append(ancestors, len(tokens))
		}
	}
	return tokens, ancestors, nil
}
