package policy

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/agentd/agentd/internal/match/automaton"
	"github.com/agentd/agentd/internal/match/glob"
)

// Policy is a compiled policy. It is safe for concurrent use.
type Policy struct {
	*Rules
	compiledPaths
	abstract *automaton.DFA[listClass]
	commands *automaton.DFA[listClass]
	hosts    hostTable
	syscalls map[string]*Rule
	// onlyListed is set when commands.allow is in use.
	onlyListed bool
	grants     string
	// terminals is the allowances that name terminals, or nil if there are none.
	terminals *Policy
	view      func() View
	names     func() *nameIndex
	// judged is set in the copy that [Policy.Judged] returns.
	judged bool
	// asWritten is set in an audit-only policy: the one that would refuse.
	asWritten *Policy
}

// Compile builds the automata of bound rules, which must not change afterwards. Every error is an [*Error].
func Compile(r *Rules) (*Policy, error) { return Recompile(r, nil) }

// Recompile is [Compile], and quicker if compiled is what [Policy.Compiled] returned for the same rules. It trusts
// compiled as much as the rules.
func Recompile(r *Rules, compiled []byte) (*Policy, error) {
	for _, rule := range r.List {
		if !slices.Contains(kinds, rule.Kind) {
			return nil, r.errorAt(rule, "this version of agentd does not know rules of the kind %q", rule.Kind)
		}
	}
	r = r.withRoles()
	ready := decodePaths(compiled)
	asWritten, err := compile(r, ready)
	if err != nil || !r.AuditOnly {
		return asWritten, err
	}
	p, err := compile(r.opened(), ready)
	if err != nil {
		return nil, err
	}
	p.asWritten = asWritten
	return p, nil
}

func compile(r *Rules, ready compiledPaths) (*Policy, error) {
	p := &Policy{Rules: r, syscalls: r.deniedSyscalls(), onlyListed: r.has(CommandsAllow), grants: r.Grants()}
	p.compiledPaths = ready
	p.view = sync.OnceValue(r.View)
	steps := []func() error{p.compilePaths, p.compileTerminals, p.compileAbstract, p.compileCommands, p.compileHosts}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// build compiles patterns whose IDs index r.List, and blames a blow-up on the rule with the most wildcards.
func build[L comparable](r *Rules, patterns []automaton.Pattern, o automaton.Options[L]) (*automaton.DFA[L], error) {
	dfa, err := automaton.Compile(patterns, o)
	if !errors.Is(err, automaton.ErrTooLarge) {
		return dfa, err
	}
	worst, most := r.List[patterns[0].ID], -1
	for _, p := range patterns {
		rule := r.List[p.ID]
		n := strings.Count(rule.Pattern, "*") + strings.Count(rule.Pattern, "?") + strings.Count(rule.Pattern, "[")
		if r.Sources[rule.Source].Builtin {
			n = -1
		}
		if n > most {
			worst, most = rule, n
		}
	}
	if most == 0 {
		return nil, r.errorAt(worst, "the rules are too long in all; "+useFewerRules)
	}
	return nil, r.errorAt(worst, "the patterns are too complex to match in one pass, %s most of all; "+
		"use fewer wildcards, above all after a * or **", worst.Name)
}

// listClass is the class of a rule in a list of commands or abstract sockets: its rank, and whether
// it covers a subtree. The highest that matches decides.
type listClass = int32

const (
	rankAllow listClass = iota << 1
	rankAsk
	rankApproved
	rankAskRoot
	rankApprovedByRoot
	rankDeny

	listSticks = 1
	noClass    = -1
)

func rankOf(class listClass) listClass { return class &^ listSticks }

func listAllows(class listClass) bool {
	rank := rankOf(class)
	return rank == rankAllow || rank == rankApproved || rank == rankApprovedByRoot
}

func (p *Policy) rank(rule *Rule) listClass {
	switch who := p.approverOf(*rule); {
	case rule.Kind == CommandsAllow || rule.Kind == SocketsAllow:
		return rankAllow
	case who == nobody:
		return rankDeny
	case rule.Kind.approves() && who == root:
		return rankApprovedByRoot
	case rule.Kind.approves():
		return rankApproved
	case who == root:
		return rankAskRoot
	}
	return rankAsk
}

// decideList judges a name by an automaton from compileList.
func (p *Policy) decideList(list *automaton.DFA[listClass], name string, unlisted *Rule) Decision {
	input := asInput(name)
	class := list.Label(list.Walk(0, input))
	if id, ok := list.Find(class, input); ok {
		return Decision{Allowed: listAllows(class), Rule: &p.List[id]}
	}
	return Decision{Rule: unlisted}
}

// A picker says whether a rule belongs to a list, by which pattern, and whether that covers a subtree.
type picker func(*Rule) (pattern string, sticky, ok bool)

// compileList builds the automaton for the rules that pick accepts.
func (p *Policy) compileList(onlyListed bool, pick picker) (*automaton.DFA[listClass], error) {
	var patterns []automaton.Pattern
	for i := range p.List {
		rule := &p.List[i]
		pattern, sticky, ok := pick(rule)
		if !ok {
			continue
		}
		tokens, _, err := glob.Tokens(pattern)
		if err != nil {
			return nil, p.errorAt(*rule, "%v", err)
		}
		class := p.rank(rule)
		if sticky {
			class, tokens = class|listSticks, glob.Shortest(tokens)
		}
		patterns = append(patterns, automaton.Pattern{Tokens: tokens, ID: int32(i), Class: class, Sticky: sticky})
	}
	return build(p.Rules, patterns, automaton.Options[listClass]{
		Shadows: func(a, b listClass) bool {
			return a&listSticks >= b&listSticks && (rankOf(a) == rankDeny || rankOf(a) == rankOf(b))
		},
		Label: func(classes []listClass) listClass {
			// The baseline's ask only restricts: it puts nothing on the list.
			last := len(classes) - 1
			if last < 0 || onlyListed && rankOf(classes[0]) >= rankAskRoot && rankOf(classes[last]) != rankDeny {
				return noClass
			}
			return classes[last]
		},
	})
}

// asInput returns a path as automata read it: "/usr/bin/x" is "usr/bin/x/", so that the state after
// a slash stands for that path and its subtree.
func asInput(path string) string {
	path = strings.TrimPrefix(path, "/")
	if path == "" {
		return ""
	}
	return path + "/"
}
