package policy

import "github.com/agentd/agentd/internal/automaton"

// Verdict is what holds for a name, without the rules behind it. For a command or an abstract
// socket, Read says that it is allowed.
type Verdict struct {
	Read, Write, Delete, Connect bool
	// Anchor says that a restriction further down names this folder.
	Anchor bool
	// These say that a rule takes the right away, as opposed to none giving it.
	ReadRestricted, WriteRestricted bool
}

// Automata returns the policy for an enforcer that cannot call it. They read "/usr/bin/x" as
// "usr/bin/x/". They are minimal, so Rename lets a folder that is no anchor move between two
// writable places exactly if both lead to the same state.
func (p *Policy) Automata() (paths, commands, abstract *automaton.DFA[Verdict]) {
	list := func(unlisted bool) func(listClass) Verdict {
		return func(class listClass) Verdict {
			if class == noClass {
				return Verdict{Read: unlisted}
			}
			return Verdict{Read: listAllows(class), ReadRestricted: !listAllows(class)}
		}
	}
	paths = automaton.Relabel(p.paths, func(l pathLabel) Verdict {
		has := func(r rights) bool { return l.rights&r != 0 }
		return Verdict{
			Read: has(mayRead), Write: has(mayWrite), Delete: has(mayDelete), Connect: has(mayConnect), Anchor: l.anchored(),
			ReadRestricted: !has(mayRead) && l.by[0] != noClass, WriteRestricted: !has(mayWrite) && l.by[1] != noClass,
		}
	})
	return paths, automaton.Relabel(p.commands, list(!p.onlyListed)), automaton.Relabel(p.abstract, list(false))
}
