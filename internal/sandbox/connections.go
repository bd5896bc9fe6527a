package sandbox

import (
	"net/netip"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/wording"
	"github.com/agentd/agentd/policy"
)

var (
	ownServer  = policy.Decision{Allowed: true, Rule: &policy.Rule{Name: "agentd:network[own server]"}}
	notOpened  = policy.Decision{Rule: &policy.Rule{Name: "network.allow", Reason: "The address did not come from a " + wording.RecentLookup + " of an allowed name."}}
	wasAllowed = policy.Decision{Allowed: true, Rule: &policy.Rule{Name: "network.allow"}}
)

func (s *Sandbox) connection(e bpf.Event) audit.Facts {
	addr, port := e.Peer.Addr(), e.Peer.Port()
	name := s.names.NameOf(addr)
	d := s.policy().Host(name, addr, e.UDP, port)
	switch { // the kernel's verdict is the one that counts
	case e.Receiver() == bpf.OwnServer:
		d = ownServer
	case e.Receiver() == bpf.ForeignProxy:
		d = notItsProxy
	case e.Allowed && !d.Allowed:
		d = wasAllowed // by a name that has since been replaced by another at this address
	case !e.Allowed && d.Allowed:
		d = notOpened
	}
	facts := audit.Decided(audit.Net, "connect", netip.AddrPortFrom(addr, port).String(), d)
	if name != "" {
		facts.Target, facts.Detail = joinPort(name, port), addr.String()
	}
	if e.UDP {
		facts.Op = "send"
	}
	if e.Receiver() == bpf.NoListener && facts.Verdict.Refuses() {
		facts.Quiet = true
	}
	return facts
}
