package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/addrclass"
	"github.com/agentd/agentd/internal/match/automaton"
)

var (
	unlistedHost = implicit(NetworkAllow, "No rule allows this host.")
	unlistedPort = implicit(NetworkAllow, "A rule allows this host, but not on this port.")
)

type netRule struct {
	hostRule
	rule *Rule
	// needs is who can approve an ask, or who gave an approval.
	needs approver
	// byAddress says that it was found by an address, and not by a name.
	byAddress bool
}

// netRules are the rules that cover one name or address.
type netRules []netRule

type hostTable struct {
	names    *automaton.DFA[struct{}]
	byID     map[int32]netRule
	prefixes map[netip.Prefix]netRules
	// lengths says which lengths those have. Few are in use, and each event of a flood looks an address up.
	lengths [128 + 1]bool
	// hasCeiling says that the baseline has network.only.
	hasCeiling bool
}

func (p *Policy) compileHosts() error {
	var patterns []automaton.Pattern
	p.hosts.byID, p.hosts.prefixes = map[int32]netRule{}, map[netip.Prefix]netRules{}
	p.hosts.hasCeiling = p.has(NetworkOnly)
	for i, rule := range p.List {
		if rule.Kind.section() != networkSection || rule.Kind == NetworkListen {
			continue
		}
		h, err := parseHost(rule.Pattern)
		if err != nil {
			return p.errorAt(rule, "%v", err)
		}
		if h.ports == nil && (rule.Kind == NetworkDeny || rule.Kind == NetworkOnly) {
			h.ports = allPorts
		} else if h.ports == nil {
			h.ports = webPorts
		}
		r := netRule{h, &p.List[i], p.approverOf(rule), false}
		for _, prefix := range h.prefixes {
			p.hosts.prefixes[prefix] = append(p.hosts.prefixes[prefix], netRule{h, r.rule, r.needs, true})
			p.hosts.lengths[prefix.Bits()] = true
		}
		if h.name != "" || h.wildcard {
			p.hosts.byID[int32(i)] = r
			patterns = append(patterns, automaton.Pattern{Tokens: h.tokens(), ID: int32(i)})
		}
	}
	var err error
	p.hosts.names, err = build(p.Rules, patterns, automaton.Options[struct{}]{
		// Each rule brings its own ports, so every match counts and no label can sum them up.
		Shadows: func(int32, int32) bool { return false },
		Label:   func([]int32) struct{} { return struct{}{} },
	})
	return err
}

// tokens spell the name with a dot after each label, as paths are spelt with slashes.
func (h hostRule) tokens() (tokens []automaton.Token) {
	if h.wildcard {
		label := automaton.Range(0, 255).Less(automaton.Range('.', '.'))
		tokens = []automaton.Token{
			automaton.One(label), automaton.Many(label), automaton.Byte('.'), automaton.Segments('.'),
		}
	}
	if h.name != "" {
		for _, b := range []byte(h.name + ".") {
			tokens = append(tokens, automaton.Byte(b))
		}
	}
	return tokens
}

func (t *hostTable) forName(name string) netRules {
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	if !ValidHostName(name) {
		return nil
	}
	return t.matching(name)
}

func (t *hostTable) matching(name string) (rules netRules) {
	for _, id := range t.names.Matched(t.names.Walk(0, name+".")) {
		rules = append(rules, t.byID[id])
	}
	return t.beneathCeiling(rules)
}

func (t *hostTable) forPrefix(p netip.Prefix) (rules netRules) {
	for bits := p.Bits(); bits >= 0; bits-- {
		if t.lengths[bits] {
			rules = append(rules, t.prefixes[netip.PrefixFrom(p.Addr(), bits).Masked()]...)
		}
	}
	return t.beneathCeiling(rules)
}

func (t *hostTable) forAddr(addr netip.Addr) netRules {
	addr = addr.Unmap()
	return t.forPrefix(netip.PrefixFrom(addr, addr.BitLen()))
}

// reaching returns a name's rules without the allowances that do not reach addr. Whoever controls
// a subdomain can point it anywhere, so wildcards reach only public addresses, and no name reaches
// a link-local one, where clouds hand out credentials.
func (p *Policy) reaching(named netRules, addr netip.Addr) netRules {
	reach := addrclass.Of(addr)
	return slices.DeleteFunc(slices.Clone(named), func(r netRule) bool {
		onlyPublic := (r.wildcard || r.rule.Public) && !p.Private
		return r.opens() && (reach == addrclass.Link || reach == addrclass.Private && onlyPublic)
	})
}

// outOfReach refuses a name that rule allows, because of the address that it resolves to.
func outOfReach(rule *Rule, addr netip.Addr) Decision {
	if addrclass.Of(addr) == addrclass.Link {
		const reason = "The name resolves to %s, which only an address rule can allow."
		return refuse(rule, CauseAddressOnly, fmt.Sprintf(reason, addr))
	}
	const reason = "The name resolves to the private address %s; list the name itself, or set network.private."
	return refuse(rule, CausePrivateAddress, fmt.Sprintf(reason, addr))
}

// opens reports whether a rule allows something, at once or after an approval.
func (r netRule) opens() bool {
	return r.rule.Kind == NetworkAllow || r.rule.Kind == NetworkAsk && r.needs == owner
}

// portRules are the rules that decide on one port. An ask of the user's that was approved counts as allow.
type portRules struct {
	deny, allow  *Rule
	ask, askRoot *netRule
	otherPorts   bool // the host is allowed, but on other ports
	// hasCeiling says that there is one, and beneath that it has this port.
	hasCeiling, beneath bool
}

func (rules netRules) forPort(udp bool, port uint16) (s portRules) {
	covers := func(r netRule) bool {
		return slices.ContainsFunc(r.ports, func(p Ports) bool { return p.has(udp, port) })
	}
	for i, r := range rules {
		switch kind := r.rule.Kind; {
		case kind == NetworkOnly:
			s.hasCeiling, s.beneath = true, s.beneath || covers(r)
		case !covers(r):
			s.otherPorts = s.otherPorts || kind == NetworkAllow
		case kind == NetworkDeny:
			return portRules{deny: r.rule}
		case kind == NetworkAllow:
			s.allow = cmp.Or(s.allow, r.rule)
		case kind == NetworkAsk:
			approval := slices.IndexFunc(rules, func(a netRule) bool {
				return a.rule.Kind == hostApproved && a.needs >= r.needs && a.byAddress == r.byAddress && covers(a)
			})
			switch {
			case approval < 0 && r.needs == root:
				s.askRoot = cmp.Or(s.askRoot, &rules[i])
			case approval < 0:
				s.ask = cmp.Or(s.ask, &rules[i])
			case r.needs == owner:
				s.allow = cmp.Or(s.allow, rules[approval].rule)
			}
		}
	}
	return s
}

// waitsFor returns the ask that stands in the way, if nothing else does. The baseline's ask only
// restricts: it holds back what another rule allows, and allows nothing once it is approved.
func (s portRules) waitsFor() *netRule {
	if s.allow != nil {
		return s.askRoot
	}
	if s.ask != nil {
		return cmp.Or(s.askRoot, s.ask)
	}
	return nil
}

func (s portRules) decision() Decision {
	switch ask := s.waitsFor(); {
	case s.deny != nil:
		return Decision{Rule: s.deny}
	case ask != nil:
		return Decision{Rule: ask.rule}
	case s.allow != nil:
		return Decision{Allowed: true, Rule: s.allow}
	case s.hasCeiling && !s.beneath:
		return Decision{Rule: aboveCeiling}
	case s.otherPorts:
		return Decision{Rule: unlistedPort}
	}
	return Decision{Rule: unlistedHost}
}

func (rules netRules) decide(udp bool, port uint16) Decision {
	return rules.forPort(udp, port).decision()
}

// asked returns the ports that wait for an approval, and whose it must be to open them all.
func (rules netRules) asked() (ports []Ports, needs approver) {
	for _, span := range rules.spans() {
		if ask := rules.forPort(span.UDP, span.Low).waitsFor(); ask != nil {
			ports, needs = append(ports, span), max(needs, ask.needs)
		}
	}
	return ports, needs
}

// spans cuts all ports into the ranges that rules treat alike, leaving out some that none covers.
func (rules netRules) spans() (spans []Ports) {
	for _, udp := range []bool{false, true} {
		cuts := []int{65536}
		for _, r := range rules {
			for _, p := range r.ports {
				if p.UDP == udp {
					cuts = append(cuts, int(p.Low), int(p.High)+1)
				}
			}
		}
		slices.Sort(cuts)
		cuts = slices.Compact(cuts)
		for i, low := range cuts[:len(cuts)-1] {
			spans = append(spans, Ports{udp, uint16(low), uint16(cuts[i+1] - 1)})
		}
	}
	return spans
}

// ports returns the ports that rules allow, and those that no other rule may.
func (rules netRules) ports() (allow, deny []Ports) {
	for _, span := range rules.spans() {
		if s := rules.forPort(span.UDP, span.Low); s.decision().Allowed {
			allow = append(allow, span)
		} else if s.deny != nil || s.askRoot != nil {
			deny = append(deny, span)
		}
	}
	return allow, deny
}

// Host judges a connection to a name, which is ASCII, at an address. Either may be missing.
func (p *Policy) Host(name string, addr netip.Addr, udp bool, port uint16) Decision {
	return p.judge(func(p *Policy) Decision {
		named := p.hosts.forName(name)
		byName := named.decide(udp, port)
		if !addr.IsValid() {
			return byName
		}
		d := append(p.hosts.forAddr(addr), p.reaching(named, addr)...).decide(udp, port)
		if d.Unlisted() && byName.Allowed {
			return outOfReach(byName.Rule, addr)
		}
		return d
	})
}

// Target judges a destination written as in a rule, such as example.com:22 or udp://[::1]:123.
// Without a port it is 443.
func (p *Policy) Target(target string) (Decision, error) {
	h, err := parseReachable(target)
	if err != nil {
		return Decision{}, err
	}
	addr, port, single := h.single()
	if !single {
		return Decision{}, fmt.Errorf("%q is not one host and port; leave out wildcards and ranges", target)
	}
	return p.Host(h.name, addr, port.UDP, port.Low), nil
}

// Lookup judges resolving a name: it is allowed if the name may be reached on some port.
func (p *Policy) Lookup(name string) Decision {
	return p.judge(func(p *Policy) Decision {
		rules := p.hosts.forName(name)
		allow, deny := rules.ports()
		if len(allow) == 0 {
			allow, _ = rules.asked()
		}
		if decisive := append(allow, deny...); len(decisive) > 0 {
			return rules.decide(decisive[0].UDP, decisive[0].Low)
		}
		if rules.wholeAboveCeiling() {
			return Decision{Rule: aboveCeiling}
		}
		return Decision{Rule: unlistedHost}
	})
}

// Denies reports whether network.deny covers a name on any port.
func (p *Policy) Denies(name string) bool {
	return slices.ContainsFunc(p.hosts.forName(name), func(r netRule) bool { return r.rule.Kind == NetworkDeny })
}

// Admit returns the ports that open on addr when name resolves to it: those that the name's rules
// allow at such an address, less those that a rule for the address denies. The baseline's ask for
// an address is left to the moment of connecting, when the port is known.
func (p *Policy) Admit(name string, addr netip.Addr) ([]Ports, Decision) {
	d := p.Lookup(name)
	if !d.Allowed {
		return nil, d
	}
	rules := p.reaching(p.hosts.forName(name), addr)
	byName, _ := rules.ports()
	if len(byName) == 0 {
		return nil, outOfReach(d.Rule, addr)
	}
	denials := slices.DeleteFunc(p.hosts.forAddr(addr), func(r netRule) bool { return r.rule.Kind != NetworkDeny })
	rules = append(rules, denials...)
	allow, _ := rules.ports()
	decisive := slices.Concat(allow, byName)[0]
	return allow, rules.decide(decisive.UDP, decisive.Low)
}
