package policy

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/automaton"
)

// Automata returns the policy for package bpf, in types that are internal to this module. They read
// "/usr/bin/x" as "usr/bin/x/". Rename lets a folder that is no anchor, and has no guarded name, move between two
// writable places exactly if both lead to the same state.
func (p *Policy) Automata() (paths, commands, abstract *automaton.DFA[automaton.Verdict]) {
	if p.HasGuards() {
		paths = p.withGuards(automaton.Relabel(p.paths, func(l pathLabel) kernelLabel {
			return kernelLabel{l.verdict(), l.flags()}
		}))
	} else {
		paths = automaton.Relabel(p.paths, pathLabel.verdict)
	}
	return paths, automaton.Relabel(p.commands, listVerdict(!p.onlyListed)),
		automaton.Relabel(p.abstract, listVerdict(false))
}

// ExecAutomata is Automata for judging execs alone, which the guarded names would only slow.
func (p *Policy) ExecAutomata() (paths, commands *automaton.DFA[automaton.Verdict]) {
	return automaton.Relabel(p.paths, pathLabel.verdict), automaton.Relabel(p.commands, listVerdict(!p.onlyListed))
}

func listVerdict(unlisted bool) func(listClass) automaton.Verdict {
	return func(class listClass) automaton.Verdict {
		if class == noClass {
			return automaton.Verdict{Read: unlisted}
		}
		return automaton.Verdict{Read: listAllows(class), ReadRestricted: !listAllows(class)}
	}
}

func (l pathLabel) verdict() automaton.Verdict {
	has := func(r rights) bool { return l.rights&r != 0 }
	return automaton.Verdict{
		Read: has(mayRead), Write: has(mayWrite), Delete: has(mayDelete), Connect: has(mayConnect),
		OnlyPublic:      l.onlyPublic,
		Anchor:          l.anchored(),
		Covered:         l.covered || l.drafted,
		ReadRestricted:  !has(mayRead) && l.by[0] != noClass,
		WriteRestricted: !has(mayWrite) && l.by[1] != noClass,
	}
}

// AddressRule is what the rules say about a range of addresses, unless a longer one covers them.
type AddressRule struct {
	Prefix      netip.Prefix
	Allow, Deny []Ports
}

// Addresses returns the address rules, merged so that the longest match alone decides.
func (p *Policy) Addresses() []AddressRule {
	var table []AddressRule
	for prefix := range p.hosts.prefixes {
		allow, deny := p.hosts.forPrefix(prefix).ports()
		table = append(table, AddressRule{prefix, allow, deny})
	}
	slices.SortFunc(table, func(a, b AddressRule) int {
		return cmp.Or(a.Prefix.Addr().Compare(b.Prefix.Addr()), a.Prefix.Bits()-b.Prefix.Bits())
	})
	return table
}

// Peers returns who may connect to servers inside the sandbox.
func (p *Policy) Peers() []netip.Prefix {
	if !p.has(NetworkListen) {
		return localPeers
	}
	var peers []netip.Prefix
	for _, rule := range p.List {
		if rule.Kind == NetworkListen {
			more, _ := parseListen(rule.Pattern) // checked when parsed
			peers = append(peers, more...)
		}
	}
	return peers
}

// Names returns the names that network.allow lists in full, sorted.
func (p *Policy) Names() (names []string) {
	for _, rule := range p.List {
		if rule.Kind != NetworkAllow {
			continue
		}
		h, _ := parseHost(rule.Pattern) // checked when compiled
		if h.name != "" && !h.wildcard && h.prefixes == nil && p.Lookup(h.name).Allowed {
			names = append(names, h.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// NameRule is what the rules say about a name, or about the names beneath it, unless a longer one
// covers them. A wildcard with no name covers every name.
type NameRule struct {
	Name        string
	Wildcard    bool
	Allow, Deny []Ports
}

// NameRules returns the name rules, merged so that the longest match alone decides.
func (p *Policy) NameRules() (table []NameRule) {
	for _, r := range p.hosts.byID {
		table = append(table, NameRule{Name: r.name, Wildcard: r.wildcard})
	}
	order := func(a, b NameRule) int { return strings.Compare(a.sample(), b.sample()) }
	slices.SortFunc(table, order)
	table = slices.CompactFunc(table, func(a, b NameRule) bool { return order(a, b) == 0 })
	for i, r := range table {
		table[i].Allow, table[i].Deny = p.hosts.matching(r.sample()).ports()
	}
	return table
}

// sample returns a name that r covers and no longer rule does, since no rule spells out a "*".
func (r NameRule) sample() string {
	if r.Wildcard {
		return strings.TrimSuffix("*."+r.Name, ".")
	}
	return r.Name
}
