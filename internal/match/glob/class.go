package glob

import (
	"errors"
	"fmt"
	"strings"

	"github.com/agentd/agentd/internal/match/automaton"
)

// class is a [a-z] in a pattern.
type class struct {
	ranges  [][2]byte
	negated bool
	size    int // in the pattern
}

// parseClass reads the class at the start of s.
func parseClass(s string) (c class, err error) {
	end := strings.IndexByte(s, ']')
	if end < 0 {
		return c, errors.New(`a [ has no ]; write \[ for the character itself`)
	}
	body := s[1:end]
	c.negated = strings.IndexAny(body, "!^") == 0
	if c.negated {
		body = body[1:]
	}
	if body == "" || strings.ContainsFunc(body, func(r rune) bool { return r > 127 || r == '[' || r == '\\' }) {
		return c, errors.New("[] holds ASCII characters and ranges, as in [a-z0-9]; use {a,b} for others")
	}
	for len(body) > 0 {
		lo := body[0]
		if len(body) >= 3 && body[1] == '-' {
			body = body[2:]
		}
		hi := body[0]
		if lo > hi {
			return c, fmt.Errorf("the range %c-%c runs backwards", lo, hi)
		}
		c.ranges, body = append(c.ranges, [2]byte{lo, hi}), body[1:]
	}
	c.size = end + 1
	return c, nil
}

func (c class) set() (set automaton.Set) {
	for _, r := range c.ranges {
		set = set.Or(automaton.Range(r[0], r[1]))
	}
	return set
}

// goGlob returns a checked pattern in the syntax of [filepath.Glob], whose classes are stricter.
func goGlob(pattern string) string {
	var b strings.Builder
	for i := 0; i < len(pattern); i++ {
		b.WriteByte(pattern[i])
		switch {
		case pattern[i] == '\\' && i+1 < len(pattern):
			i++
			b.WriteByte(pattern[i])
		case pattern[i] == '[':
			c, err := parseClass(pattern[i:])
			if err != nil {
				return pattern
			}
			i += c.size - 1
			if c.negated {
				b.WriteByte('^')
			}
			for _, r := range c.ranges {
				fmt.Fprintf(&b, `\%c-\%c`, r[0], r[1])
			}
			b.WriteByte(']')
		}
	}
	return b.String()
}
