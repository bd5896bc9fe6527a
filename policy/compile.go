package policy

import (
	"errors"
	"strings"

	"github.com/agentd/agentd/internal/automaton"
)

// Policy is a compiled policy. It is safe for concurrent use.
type Policy struct {
	*Rules
	paths    *automaton.DFA[pathLabel]
	abstract *automaton.DFA[listLabel]
	commands *automaton.DFA[listLabel]
	hosts    hostTable
	syscalls map[string]*Rule
	// onlyListed is set when commands.allow is in use.
	onlyListed bool
}

// Compile builds the automata of bound rules, which it keeps and which must not change
// afterwards. Every error is an [*Error].
func Compile(r *Rules) (*Policy, error) {
	p := &Policy{Rules: r, syscalls: r.deniedSyscalls(), onlyListed: r.has(commandsAllow)}
	for _, step := range []func() error{p.compilePaths, p.compileAbstract, p.compileCommands, p.compileHosts} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// build compiles patterns whose IDs index r.List, modulo its length, and blames a blow-up on the
// rule with the most wildcards.
func build[L comparable](r *Rules, patterns []automaton.Pattern, o automaton.Options[L]) (*automaton.DFA[L], error) {
	dfa, err := automaton.Compile(patterns, o)
	if !errors.Is(err, automaton.ErrTooLarge) {
		return dfa, err
	}
	worst, most := Rule{}, -1
	for _, p := range patterns {
		rule := r.List[int(p.ID)%len(r.List)]
		n := strings.Count(rule.Pattern, "*") + strings.Count(rule.Pattern, "?") + strings.Count(rule.Pattern, "[")
		if r.Sources[rule.Source].Builtin {
			n = 0
		}
		if n > most {
			worst, most = rule, n
		}
	}
	return nil, r.errorAt(worst, "the patterns are too complex to match in one pass, %s most of all; "+
		"use fewer wildcards, above all after a * or **", worst.Name)
}

// listLabel is the verdict of an allow list and a deny list.
type listLabel struct{ allow, deny *Rule }

func (l listLabel) decide(unlisted *Rule) Decision {
	switch {
	case l.deny != nil:
		return Decision{false, l.deny}
	case l.allow != nil:
		return Decision{true, l.allow}
	}
	return Decision{false, unlisted}
}

// compileList builds the automaton for the rules that pick accepts.
func (p *Policy) compileList(deny Kind, pick func(*Rule) (pattern string, sticky, ok bool)) (*automaton.DFA[listLabel], error) {
	const denies, sticks = 1, 2
	var patterns []automaton.Pattern
	for i := range p.List {
		rule := &p.List[i]
		pattern, sticky, ok := pick(rule)
		if !ok {
			continue
		}
		tokens, _, err := pathTokens(pattern)
		if err != nil {
			return nil, p.errorAt(*rule, "%v", err)
		}
		var class int32
		if rule.Kind == deny {
			class |= denies
		}
		if sticky {
			class |= sticks
		}
		patterns = append(patterns, automaton.Pattern{Tokens: tokens, ID: int32(i), Class: class, Sticky: sticky})
	}
	return build(p.Rules, patterns, automaton.Options[listLabel]{
		Shadows: func(a, b int32) bool { return a&b == b },
		Label: func(ids []int32) (l listLabel) {
			for _, id := range ids {
				if rule := &p.List[id]; rule.Kind == deny {
					return listLabel{deny: rule}
				} else if l.allow == nil {
					l.allow = rule
				}
			}
			return l
		},
	})
}

// walk returns the state of an absolute path that has no symlink, "." or ".." in it.
func walk[L comparable](d *automaton.DFA[L], path string) automaton.State {
	if path = strings.TrimPrefix(path, "/"); path == "" {
		return 0
	}
	return d.Walk(d.Walk(0, path), "/")
}
