package network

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
		bpf.NameMissing: "The connection named no site. On ports 80 and 443 it must, " +
			"in its TLS server name or HTTP Host, unless a rule allows the address.",
		bpf.NameUnreadable: "The connection did not begin with well-formed TLS or HTTP/1, so its site is unknown. " +
			"Other protocols need a rule for the address.",
		bpf.BadTarget: "The proxy was asked for something other than a plain host and port.",
	}
	nameSources = map[bpf.NameSource]string{
		bpf.ServerName:  "TLS server name, at ",
		bpf.HostField:   "HTTP Host, at ",
		bpf.ProxyTarget: "through the proxy at ",
	}
)

// onStream settles the event of a connection, now that its stream has been read.
func (s *Sandbox) onStream(e bpf.Event) {
	_, source, _ := e.Stream()
	held := s.unnamed.take(e.Socket())
	if source == bpf.ProxyTarget && held != nil { // there are two connections: to the proxy, and beyond it
		held.record()
	}
	if source == bpf.ProxyTarget || !e.Allowed { // a denial stands for its connection
		s.record(e, s.nameVerdict(e))
		return
	}
	facts, named := s.namedConnection(e)
	switch {
	case held == nil && named: // it was made long ago, or under the last daemon
		s.record(e, facts)
	case held == nil:
	case !named:
		held.record()
	case !held.recorded || held.facts.Target != facts.Target:
		held.add(facts)
	}
}

// namedConnection describes an allowed connection by the name in its stream, if there is one.
func (s *Sandbox) namedConnection(e bpf.Event) (facts audit.Facts, named bool) {
	name := e.StreamName()
	addr, port := e.Peer.Addr(), e.Peer.Port()
	_, notLiteral := netip.ParseAddr(name)
	if name == "" || notLiteral == nil {
		return facts, false
	}
	p := s.config.Policy()
	byAddress := p.Host("", addr, false, port)
	if byAddress.Allowed && !slices.Contains(s.names.KnownAs(addr), name) {
		// An address rule lets any name pass, so a sandbox could make this host look like any other.
		facts = audit.Decided(audit.Net, audit.OpConnect, e.Peer.String(), byAddress)
		facts.Detail = "asked for " + name
		return facts, true
	}
	d := p.Host(name, addr, false, port)
	if !d.Allowed {
		d = wasAllowed
	}
	facts = audit.Decided(audit.Net, audit.OpConnect, joinPort(name, port), d)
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
		return s.describePeer(e.Peer, policy.Guard("network[name check]", reason))
	}
	d := s.config.Policy().Host(name, netip.Addr{}, false, port)
	if notLiteral == nil {
		d = s.config.Policy().Host("", addr, false, port)
	}
	if d.Allowed != e.Allowed { // the policy has changed since, or the name is a number that only "*" matches
		d = policy.Unmatched(policy.NetworkAllow, "No rule allowed this host.")
		d.Allowed = e.Allowed
	}
	facts := audit.Decided(audit.Net, audit.OpConnect, joinPort(name, port), d)
	facts.Detail = nameSources[source] + e.Peer.String()
	return facts
}

func joinPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// onDoomed ends a connection whose segments the kernel drops, so that its client need not time out.
func (s *Sandbox) onDoomed(e bpf.Event) {
	var doomed netfilter.Socket
	doomed.Local, doomed.Remote, doomed.Device, doomed.Cookie = e.SocketToDestroy()
	if err := s.destroy(doomed); err != nil {
		slog.Warn("a refused connection stays blocked, but cannot be reset", "error", err)
	}
}
