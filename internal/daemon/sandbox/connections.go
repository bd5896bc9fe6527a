package sandbox

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/wording"
	"github.com/agentd/agentd/policy"
)

var (
	ownServer  = policy.Decision{Allowed: true, Rule: &policy.Rule{Name: "agentd:network[own server]"}}
	notOpened  = policy.Decision{Rule: &policy.Rule{Name: "network.allow", Reason: "The address did not come from a " + wording.RecentLookup + " of an allowed name."}}
	wasAllowed = policy.Decision{Allowed: true, Rule: &policy.Rule{Name: "network.allow"}}
)

// connection explains the verdict on a connection or a datagram. It returns nothing for a connection whose
// stream may yet name a site, since that is recorded later.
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
		d = notOpened
	}
	facts := s.describePeer(e.Peer, d)
	if e.UDP {
		facts.Op = "send"
	}
	if e.Receiver() == bpf.NoListener && facts.Verdict.Refuses() {
		facts.Quiet = true
	}
	if e.Socket() == 0 {
		return facts
	}
	s.unnamed.hold(e.Socket(), facts, func(facts audit.Facts) { s.addFromKernel(e, facts, "cgroup") })
	return audit.Facts{}
}

// judgeByLookups judges a peer under each name that led to its address, and returns the most telling verdict.
func (s *Sandbox) judgeByLookups(e bpf.Event) policy.Decision {
	addr, port := e.Peer.Addr(), e.Peer.Port()
	p := s.policy()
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
	facts := audit.Decided(audit.Net, "connect", peer.String(), d)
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
