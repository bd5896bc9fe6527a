package policy

import (
	"math/bits"
	"slices"

	"github.com/agentd/agentd/internal/match/automaton"
)

var unlistedSocket = implicit(SocketsAllow, "No rule allows this Unix socket, and the sandbox did not make it.")

// unlisted stands for the lack of a rule, for each right in the order of their bits.
var unlisted = [4]*Rule{
	implicit(FilesRead, "No rule allows reading this path."),
	implicit(FilesWrite, "No rule allows changing this path."),
	implicit(FilesWrite, "No rule allows deleting this path."),
	unlistedSocket,
}

var pathless = implicit(FilesWrite, "The file has no path.")

// pathState is a path and what holds for it.
type pathState struct {
	pathLabel
	policy *Policy
	input  string
	state  automaton.State
	// found is set only by toChange.
	found finding
}

func (p *Policy) at(path string) pathState {
	input := asInput(path)
	state := p.paths.Walk(0, input)
	return pathState{pathLabel: p.paths.Label(state), policy: p, input: input, state: state}
}

// rule returns the rule of a class that matched on the way here, or nil.
func (s pathState) rule(class int32) *Rule {
	if class != noClass {
		if id, ok := s.policy.paths.Find(class, s.input); ok {
			return s.policy.List[id].asWritten()
		}
	}
	return nil
}

// asWritten returns a rule that only binding makes as the kind of entry that it acts like.
func (r *Rule) asWritten() *Rule {
	if !slices.Contains(guardKinds, r.Kind) && r.Kind != filesState {
		return r
	}
	written := *r
	written.Kind = FilesProtect
	return &written
}

func (s pathState) decide(right rights) Decision {
	bit := bits.TrailingZeros8(uint8(right))
	if rule := s.rule(s.by[bit]); rule != nil {
		return Decision{Allowed: s.rights&right != 0, Rule: rule}
	}
	return Decision{Rule: unlisted[bit]}
}

// File judges an operation on a resolved path: one that is absolute and holds no symlink, "." or
// "..". Connect is to a Unix socket. Write covers creating and metadata; Delete covers truncating.
// The empty path stands for a file that has none, such as a pipe or a memfd.
func (p *Policy) File(op Op, path string) Decision {
	return p.judge(func(p *Policy) Decision {
		d := Decision{Allowed: true, Rule: pathless}
		switch {
		case path != "" && op.right()&mayChange != 0:
			d = p.toChange(path).decide(op.right())
		case path != "":
			d = p.at(path).decide(op.right())
		case op == Connect:
			d = Decision{Rule: unlistedSocket}
		}
		if op == Exec && d.Allowed {
			return p.command(path, d)
		}
		return d
	})
}

// MayRead is File(Read, path).Allowed for a caller that needs no rule, and is quicker.
func (p *Policy) MayRead(path string) bool { return p.at(path).rights&mayRead != 0 }

// Throughout reports whether op, Read or Write, is allowed on path and on everything that could ever lie beneath it.
// The names that are guarded at any depth do not count.
func (p *Policy) Throughout(op Op, path string) bool {
	need, s := mayRead, p.at(path).state
	if op == Write {
		need |= mayChange
	}
	for below := range p.paths.Beneath(s, s) {
		if l := p.paths.Label(below); l.rights&need != need || l.onlyPublic {
			return false
		}
	}
	return true
}

// Restricts reports whether any rule takes op, Delete or Exec, away from a file that can otherwise
// be written or read, or whether any gives op, Connect. Enforcers need not watch for what none does.
func (p *Policy) Restricts(op Op) bool {
	if p.asWritten != nil && (op == Connect || p.asWritten.Restricts(op)) {
		return true
	}
	switch op {
	case Delete:
		return p.has(FilesNoDelete)
	case Exec:
		return p.has(CommandsAllow, CommandsDeny, CommandsAsk)
	}
	// The sandbox's own socket does not count: only connect can name it.
	return slices.ContainsFunc(p.List, func(r Rule) bool { return r.Kind == SocketsAllow && !p.fixed(r) })
}

func (p *Policy) compileAbstract() (err error) {
	p.abstract, err = p.compileList(true, func(r *Rule) (string, bool, bool) {
		return r.Pattern, false, (r.Kind == SocketsAllow || r.Kind == SocketsDeny) && !isPath(*r)
	})
	return err
}

// AbstractSocket judges a connection to a socket in the abstract namespace, named as in "@bus".
func (p *Policy) AbstractSocket(name string) Decision {
	return p.judge(func(p *Policy) Decision { return p.decideList(p.abstract, name, unlistedSocket) })
}
