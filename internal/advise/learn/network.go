package learn

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// anyHost stands for any name, to ask which addresses no name may reach.
const anyHost = "host.invalid"

func (l *learner) host(n need) {
	name, port := n.target, uint64(0)
	udp := n.op == audit.OpSend
	if host, number, err := net.SplitHostPort(n.target); err == nil && n.kind == audit.Net {
		name = host
		port, _ = strconv.ParseUint(number, 10, 16) // 0 is refused below
	}
	addr, _ := netip.ParseAddr(strings.TrimSuffix(name, ".")) // a name gives no address
	d, comment := l.base.Host(name, addr, udp, uint16(port)), ""
	if n.kind == audit.DNS {
		d, comment = l.base.Lookup(name), "Only looked up, so the port is unknown. These allow 80 and 443."
	}
	switch entry, ok := compose.Host(name, uint16(port), udp); {
	case !ok || n.kind == audit.Net && port == 0 || n.kind == audit.DNS && addr.IsValid():
		l.leave(n, unspellable)
	case d.Allowed && n.refusal == refusal{}:
	case d.Allowed && n.cause == policy.CausePrivateAddress:
		l.add(n, policy.NetworkAllow, entry, "These have private addresses, which a wildcard does not reach.")
	case d.Allowed:
		l.leave(n, "The rules allow the host, but: "+n.reason)
	case d.Rule.Kind == policy.NetworkDeny:
		l.blocked(n, d)
	case addr.IsValid() && !l.anyName.Host(anyHost, addr, false, 443).Allowed:
		l.withhold(n, policy.NetworkAllow, entry,
			"link-local, multicast or metadata addresses; clouds hand out credentials at such.")
	default:
		l.add(n, policy.NetworkAllow, entry, comment)
	}
}

func (l *learner) peer(n need) {
	addr, err := netip.ParseAddr(n.target)
	if err != nil {
		l.leave(n, unspellable)
		return
	}
	// The first entry replaces the default.
	for _, prefix := range l.base.Peers() {
		if prefix.Addr().IsLoopback() && !prefix.IsSingleIP() {
			l.add(n, policy.NetworkListen, "localhost", "")
		}
	}
	l.add(n, policy.NetworkListen, addr.Unmap().String(), "These connected to a server inside.")
}

// socketDanger says why a rule for a socket must be a person's decision.
func socketDanger(name string) string {
	if power := sensitive.Socket(name); power != "" {
		return "these sockets lead out of the sandbox. " + power
	}
	return "the servers of these sockets are outside the sandbox. " +
		"Allow only those that run no commands for their clients."
}

func (l *learner) socket(n need) {
	if !strings.HasPrefix(n.target, "@") {
		l.file(n, policy.Connect)
		return
	}
	switch d := l.base.AbstractSocket(n.target); {
	case d.Allowed:
	case !d.Unlisted():
		l.blocked(n, d)
	case inexact(n.target):
		l.leave(n, unspellable)
	case !sensitive.DataSocket(n.target):
		l.withhold(n, policy.SocketsAllow, glob.Escape(n.target), socketDanger(n.target))
	default:
		l.add(n, policy.SocketsAllow, glob.Escape(n.target), "")
	}
}
