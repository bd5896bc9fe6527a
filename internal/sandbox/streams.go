package sandbox

import (
	"cmp"
	"log/slog"
	"net"
	"net/netip"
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

// stream explains the name check's verdict.
func (s *Sandbox) stream(e bpf.Event) audit.Facts {
	port, source, fault := e.Stream()
	addr, notLiteral := netip.ParseAddr(e.Data)
	if notLiteral == nil && source != bpf.ProxyTarget && streamFaults[fault] == "" {
		fault = bpf.NameMissing
	}
	if reason := streamFaults[fault]; reason != "" {
		host := cmp.Or(s.names.NameOf(e.Peer.Addr()), e.Peer.Addr().String())
		facts := audit.Decided(audit.Net, "connect", joinPort(host, e.Peer.Port()), policy.Decision{Rule: &policy.Rule{Name: "agentd:network[name check]", Reason: reason}})
		facts.Detail = e.Peer.Addr().String()
		return facts
	}
	d := s.policy().Host(e.Data, netip.Addr{}, false, port)
	if notLiteral == nil {
		d = s.policy().Host("", addr, false, port)
	}
	if d.Allowed != e.Allowed { // the policy has changed since, or the name is a number that only "*" matches
		d = policy.Decision{Allowed: e.Allowed, Rule: &policy.Rule{Name: "network.allow"}}
		if !e.Allowed {
			d.Rule.Reason = "No rule allowed this host."
		}
	}
	facts := audit.Decided(audit.Net, "connect", joinPort(e.Data, port), d)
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
