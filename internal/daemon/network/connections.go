package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

var (
	ownServer   = policy.Decision{Allowed: true, Rule: policy.Guard("network[own server]", "").Rule}
	notItsProxy = policy.Guard("credentials", "This port belongs to the proxy for another sandbox's credentials.")
	notLookedUp = policy.Unmatched(policy.NetworkAllow,
		"The address did not come from a recent lookup of an allowed name.").Because(policy.CauseNotLookedUp)
	wasAllowed = policy.Decision{Allowed: true, Rule: policy.Unmatched(policy.NetworkAllow, "").Rule}
)

// onConnection records a connection or a datagram, unless its stream may yet name a site.
func (s *Sandbox) onConnection(e bpf.Event) {
	record := func(facts audit.Facts) { s.record(e, facts) }
	if e.Socket() == 0 {
		record(s.connection(e))
		return
	}
	s.unnamed.hold(e.Socket(), s.connection(e), record)
}

// connection explains the kernel's verdict.
func (s *Sandbox) connection(e bpf.Event) audit.Facts {
	d := s.judgeByLookups(e)
	switch { // the kernel's verdict is the one that counts
	case e.Receiver() == bpf.OwnServer:
		d = ownServer
	case e.Receiver() == bpf.ForeignProxy:
		d = notItsProxy
	case e.Allowed && !d.Allowed:
		d = wasAllowed // by a name or a rule that has gone since
	case !e.Allowed && d.Allowed:
		d = notLookedUp
	}
	facts := s.describePeer(e.Peer, d)
	if e.UDP {
		facts.Op = audit.OpSend
	}
	if e.Receiver() == bpf.NoListener && facts.Verdict.Refuses() {
		facts.Quiet = true
	}
	return facts
}

// judgeByLookups judges a peer under each name that led to its address, and returns the most telling verdict.
func (s *Sandbox) judgeByLookups(e bpf.Event) policy.Decision {
	addr, port := e.Peer.Addr(), e.Peer.Port()
	p := s.config.Policy()
	names := s.names.NamesOf(addr)
	if len(names) == 0 {
		return p.Host("", addr, e.UDP, port)
	}
	var best policy.Decision
	for i, name := range names {
		d := p.Host(name, addr, e.UDP, port)
		if d.Allowed && !d.Waived {
			return d
		}
		if i == 0 || d.Allowed && !best.Allowed {
			best = d
		}
	}
	return best
}

// describePeer is for a connection that has named no site. It gives a name only if no other leads there.
func (s *Sandbox) describePeer(peer netip.AddrPort, d policy.Decision) audit.Facts {
	const maxListed = 4
	facts := audit.Decided(audit.Net, audit.OpConnect, peer.String(), d)
	admitted := s.names.NamesOf(peer.Addr())
	if len(admitted) == 0 {
		return facts
	}
	names := s.names.KnownAs(peer.Addr())
	if slices.Equal(names, admitted[:1]) {
		facts.Target, facts.Detail = joinPort(names[0], peer.Port()), peer.Addr().String()
		return facts
	}
	facts.Detail = "the address of " + strings.Join(names[:min(len(names), maxListed)], ", ")
	if len(names) > maxListed {
		facts.Detail += fmt.Sprintf(" and %d more", len(names)-maxListed)
	}
	return facts
}
