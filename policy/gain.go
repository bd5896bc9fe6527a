package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/agentd/agentd/internal/match/automaton"
)

// Gain says how p may allow more than old does, at once or after an approval, or returns "".
func (p *Policy) Gain(old *Policy) string {
	if gain := p.NetworkGain(old); gain != "" {
		return gain
	}
	if name, found := firstGain(old.paths, p.paths, func(was, is pathLabel) bool {
		return is.rights&^was.rights != 0 || was.covered && !is.covered && is.rights != 0 ||
			is.asked&^(was.rights|was.asked) != 0 ||
			is.judged&^was.judged != 0 || was.inZone() && is.rights&mayWrite != 0 && is.hasFewerGuards(was.guarding) ||
			was.onlyPublic && !is.onlyPublic && is.rights&mayRead != 0 ||
			was.anchored() && !is.anchored() && (is.rights|is.asked)&mayChange != 0
	}); found {
		return fmt.Sprintf("allows more at %q", "/"+name)
	}
	if name := p.terminalGain(old); name != "" {
		return fmt.Sprintf("allows more at %q", name)
	}
	if name, found := firstGain(old.commands, p.commands, func(was, is listClass) bool {
		return freedom(is, !p.onlyListed) > freedom(was, !old.onlyListed)
	}); found {
		return fmt.Sprintf("allows more commands, such as %q", "/"+name)
	}
	if name, found := firstGain(old.abstract, p.abstract, func(was, is listClass) bool {
		return freedom(is, false) > freedom(was, false)
	}); found {
		return fmt.Sprintf("allows the socket %q", name)
	}
	return ""
}

// freedom orders what a list says of a name: refused, waiting for an approval, or allowed.
func freedom(class listClass, unlistedAllowed bool) int {
	switch rank := rankOf(class); {
	case listAllows(class), class == noClass && unlistedAllowed:
		return 2
	case rank == rankAsk || rank == rankAskRoot:
		return 1
	}
	return 0
}

// firstGain walks two automata side by side, and returns a shortest name whose labels make gains true.
func firstGain[L comparable](before, after *automaton.DFA[L], gains func(was, is L) bool) (string, bool) {
	type position struct {
		was, is automaton.State
		whole   bool // a name ends here
	}
	type visit struct {
		position
		from int
		by   byte
	}
	visits := []visit{{position: position{whole: true}}}
	seen := map[position]bool{visits[0].position: true}
	for i := 0; i < len(visits); i++ {
		at := visits[i]
		if at.whole && gains(before.Label(at.was), after.Label(at.is)) {
			name := ""
			for v := visits[at.from]; v.by != 0; v = visits[v.from] {
				name = string([]byte{v.by}) + name
			}
			return name, true
		}
		was, is := before.Next(at.was), after.Next(at.is)
		last := at.position
		for n := range 256 {
			b := byte(n + 'a') // letters first, for a name that can be read
			next := position{was[b], is[b], b == '/'}
			if b == 0 || at.whole && next.whole || next == last || seen[next] {
				continue
			}
			last, seen[next] = next, true
			visits = append(visits, visit{next, i, b})
		}
	}
	return "", false
}

// NetworkGain names an entry by which p may allow more of the network than old does, or returns "".
// Entries are compared as written, so it can name one that allows nothing new.
func (p *Policy) NetworkGain(old *Policy) string {
	if pattern := p.extra(NetworkAllow, old.Rules); pattern != "" {
		return "adds " + pattern + " to network.allow"
	}
	if pattern := p.extra(hostApproved, old.Rules); pattern != "" {
		return "approves " + pattern
	}
	if pattern := p.extra(NetworkAsk, old.Rules, NetworkAllow); pattern != "" {
		return "adds " + pattern + " to network.ask"
	}
	if pattern := old.extra(NetworkDeny, p.Rules); pattern != "" {
		return "takes " + pattern + " from network.deny"
	}
	if gain := p.ceilingGain(old.Rules); gain != "" {
		return gain
	}
	if p.Private && !old.Private {
		return "sets network.private"
	}
	before := old.Peers()
	for _, peer := range p.Peers() {
		covers := func(o netip.Prefix) bool { return o.Bits() <= peer.Bits() && o.Contains(peer.Addr()) }
		if !slices.ContainsFunc(before, covers) {
			return "adds " + peer.String() + " to network.listen"
		}
	}
	return ""
}

// extra returns a pattern that r lists under kind, and other neither under kind nor under a wider one, or "".
func (r *Rules) extra(kind Kind, other *Rules, wider ...Kind) string {
	known, knownAsPublic := map[string]bool{}, map[string]bool{}
	for _, rule := range other.List {
		if rule.Kind == kind || slices.Contains(wider, rule.Kind) {
			known[rule.Pattern] = known[rule.Pattern] || !rule.Public
			knownAsPublic[rule.Pattern] = true
		}
	}
	for _, rule := range r.List {
		if rule.Kind == kind && !known[rule.Pattern] && (!rule.Public || !knownAsPublic[rule.Pattern]) {
			return rule.Pattern
		}
	}
	return ""
}
