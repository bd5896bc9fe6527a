package policy

import "github.com/agentd/agentd/internal/automaton"

// Automata returns the policy for package bpf, in types that only this module can use. They read "/usr/bin/x" as
// "usr/bin/x/". They are minimal, so Rename lets a folder that is no anchor move between two
// writable places exactly if both lead to the same state.
func (p *Policy) Automata() (paths, commands, abstract *automaton.DFA[automaton.Verdict]) {
	list := func(unlisted bool) func(listClass) automaton.Verdict {
		return func(class listClass) automaton.Verdict {
			if class == noClass {
				return automaton.Verdict{Read: unlisted}
			}
			return automaton.Verdict{Read: listAllows(class), ReadRestricted: !listAllows(class)}
		}
	}
	paths = automaton.Relabel(p.paths, func(l pathLabel) automaton.Verdict {
		has := func(r rights) bool { return l.rights&r != 0 }
		return automaton.Verdict{
			Read: has(mayRead), Write: has(mayWrite), Delete: has(mayDelete), Connect: has(mayConnect), Anchor: l.anchored(),
			ReadRestricted: !has(mayRead) && l.by[0] != noClass, WriteRestricted: !has(mayWrite) && l.by[1] != noClass,
		}
	})
	return paths, automaton.Relabel(p.commands, list(!p.onlyListed)), automaton.Relabel(p.abstract, list(false))
}
