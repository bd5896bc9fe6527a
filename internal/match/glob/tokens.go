package glob

import (
	"errors"
	"fmt"
	"strings"

	"github.com/agentd/agentd/internal/match/automaton"
)

var (
	nameBytes    = automaton.Range(0, 255).Less(automaton.Range('/', '/'))
	continuation = automaton.Range(0x80, 0xbf) // of a UTF-8 character
)

// componentTokens appends the tokens of one component and of the slash that ends it.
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
			class, err := parseClass(c[i:])
			if err != nil {
				return nil, err
			}
			i += class.size - 1
			if class.negated {
				anyBut(class.set())
			} else {
				tokens = append(tokens, automaton.One(class.set().Less(automaton.Range('/', '/'))))
			}
		case '\\':
			i++
			if i == len(c) || strings.IndexByte(special+`,~$@ `, c[i]) < 0 {
				return nil, errors.New(`\ escapes only one of * ? [ ] { } , ~ $ @ \ and the space; ` +
					`folders are separated by /`)
			}
			fallthrough
		default:
			tokens = append(tokens, automaton.Byte(c[i]))
		}
	}
	return append(tokens, automaton.Byte('/')), nil
}

// Tokens returns the tokens of a bound pattern, and how many of them spell each folder above
// it that the pattern gives a name to.
func Tokens(pattern string) (tokens []automaton.Token, ancestors []int, err error) {
	tokens = make([]automaton.Token, 0, len(pattern)+1)
	parts := Components(pattern)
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

// Shortest returns the tokens of a pattern that covers its subtree without a final *, since "ab*"
// covers whatever starts with "ab". That settles the match at once; otherwise k patterns such as
// *secret* would need 2^k states to remember which had matched until the end of the name.
func Shortest(tokens []automaton.Token) []automaton.Token {
	n := len(tokens) - 2
	if n > 0 && tokens[n] == automaton.Many(nameBytes) &&
		tokens[n-1] != automaton.Byte('/') && tokens[n-1] != automaton.Segments('/') {
		return tokens[:n]
	}
	return tokens
}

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
