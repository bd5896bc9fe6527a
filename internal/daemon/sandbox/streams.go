package sandbox

import (
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/netfilter"
	"github.com/agentd/agentd/policy"
)

var (
	streamFaults = map[bpf.NameFault]string{
		bpf.NameMissing:    "The connection named no site. On ports 80 and 443 it must, in its TLS server name or HTTP Host, unless a rule allows the address.",
		bpf.NameUnreadable: "The connection did not begin with well-formed TLS or HTTP/1, so its site is unknown. Other protocols need a rule for the address.",
		bpf.BadTarget:      "The proxy was asked for something other than a plain host and port.",
	}
	nameSources = map[bpf.NameSource]string{bpf.ServerName: "TLS server name, at ", bpf.HostField: "HTTP Host, at ", bpf.ProxyTarget: "through the proxy at "}
)

// stream settles the event of a connection, now that its stream has been read. It returns what is left to record.
func (s *Sandbox) stream(e bpf.Event) audit.Facts {
	_, source, _ := e.Stream()
	held := s.unnamed.take(e.Socket())
	switch {
	case source == bpf.ProxyTarget: // there are two connections: to the proxy, and beyond it
		if held != nil {
			held.record()
		}
		return s.nameVerdict(e)
	case !e.Allowed: // the denial stands for the connection
		return s.nameVerdict(e)
	}
	facts, named := s.namedConnection(e)
	switch {
	case held == nil: // it was made long ago, or under the last daemon
		return facts
	case !named:
		held.record()
	case !held.recorded || held.facts.Target != facts.Target:
		held.add(facts)
	}
	return audit.Facts{}
}

// namedConnection describes an allowed connection by the name in its stream, if there is one.
func (s *Sandbox) namedConnection(e bpf.Event) (facts audit.Facts, named bool) {
	name, addr, port := e.StreamName(), e.Peer.Addr(), e.Peer.Port()
	_, notLiteral := netip.ParseAddr(name)
	if name == "" || notLiteral == nil {
		return facts, false
	}
	p := s.policy()
	byAddress := p.Host("", addr, false, port)
	if byAddress.Allowed && !slices.Contains(s.names.KnownAs(addr), name) {
		// An address rule lets any name pass, so a sandbox could make this host look like any other.
		facts = audit.Decided(audit.Net, "connect", e.Peer.String(), byAddress)
		facts.Detail = "asked for " + name
		return facts, true
	}
	d := p.Host(name, addr, false, port)
	if !d.Allowed {
		d = wasAllowed
	}
	facts = audit.Decided(audit.Net, "connect", joinPort(name, port), d)
	facts.Detail = addr.String()
	return facts, true
}

// nameVerdict explains a refusal by the name check, or its verdict on what a proxy was asked for.
func (s *Sandbox) nameVerdict(e bpf.Event) audit.Facts {
	port, source, fault := e.Stream()
	name := e.StreamName()
	addr, notLiteral := netip.ParseAddr(name)
	if notLiteral == nil && source != bpf.ProxyTarget && streamFaults[fault] == "" {
		fault = bpf.NameMissing
	}
	if reason := streamFaults[fault]; reason != "" {
		rule := &policy.Rule{Name: "agentd:network[name check]", Reason: reason}
		return s.describePeer(e.Peer, policy.Decision{Rule: rule})
	}
	d := s.policy().Host(name, netip.Addr{}, false, port)
	if notLiteral == nil {
		d = s.policy().Host("", addr, false, port)
	}
	if d.Allowed != e.Allowed { // the policy has changed since, or the name is a number that only "*" matches
		d = policy.Decision{Allowed: e.Allowed, Rule: &policy.Rule{Name: "network.allow"}}
		if !e.Allowed {
			d.Rule.Reason = "No rule allowed this host."
		}
	}
	facts := audit.Decided(audit.Net, "connect", joinPort(name, port), d)
	facts.Detail = nameSources[source] + e.Peer.String()
	return facts
}

func joinPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// destroy ends a connection whose segments the kernel drops, so that its client need not time out.
func destroy(e bpf.Event) {
	var s netfilter.Socket
	s.Local, s.Remote, s.Device, s.Cookie = e.Doomed()
	if err := netfilter.Destroy(s); err != nil {
		slog.Warn("a refused connection stays blocked, but cannot be reset", "error", err)
	}
}
