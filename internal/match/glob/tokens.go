package glob

import (
	"errors"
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
