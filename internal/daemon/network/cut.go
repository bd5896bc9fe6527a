package network

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/netfilter"
	"github.com/agentd/agentd/policy"
)

var (
	notAPeer = policy.Unmatched(policy.NetworkListen,
		"No rule lets this address connect to the sandbox's servers.")
	forgottenName = policy.Unmatched(policy.NetworkAllow,
		"The rules were narrowed, and the name by which this address was reached is no longer known.")
)

// Stale is the connections that an old policy allowed and a new one refuses.
type Stale struct {
	sockets []refusedSocket
	// incomplete says why there may be more.
	incomplete error
}

// refusedSocket is a connection that a new policy refuses.
type refusedSocket struct {
	netfilter.Socket
	name string
	why  policy.Decision
}

func unmapped(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

func (s *Sandbox) findStale(old, p *policy.Policy) Stale {
	sockets, err := netfilter.Sockets(s.config.Cgroups.Work, s.config.Cgroups.Broker)
	stale := Stale{incomplete: err}
	type ends struct {
		local, remote netip.AddrPort
		udp           bool
	}
	own, listening := map[ends]bool{}, map[uint16]bool{}
	for _, k := range sockets {
		own[ends{unmapped(k.Local), unmapped(k.Remote), k.UDP}] = true
		if !k.UDP && k.Remote.Port() == 0 {
			listening[k.Local.Port()] = true
		}
	}
	narrowed := old.NetworkGain(p) != ""
	oldPeers, peers := old.Peers(), p.Peers()
	for _, k := range sockets {
		local, remote := unmapped(k.Local), unmapped(k.Remote)
		if remote.Port() == 0 || own[ends{remote, local, k.UDP}] && onThisHost(remote.Addr()) {
			continue
		}
		addr := remote.Addr()
		covers := func(peer netip.Prefix) bool { return peer.Contains(addr) }
		r, allowedBefore := s.judgeAgain(k, old, p)
		wasPeer, isPeer := slices.ContainsFunc(oldPeers, covers), slices.ContainsFunc(peers, covers)
		// The kernel does not say who began a connection.
		accepted := wasPeer && !k.UDP && listening[local.Port()]
		switch {
		case narrowed && s.isDiverted(remote):
			r.why = narrowedPastProxy
		case !r.why.Allowed:
		case wasPeer && !isPeer && (accepted || !allowedBefore && !addr.IsLoopback()):
			r.why = notAPeer
		case allowedBefore || accepted || !narrowed || k.UDP || addr.IsLoopback():
			continue // datagrams are judged one by one
		case p.Host("", addr, false, remote.Port()).Allowed:
			continue
		default:
			r.why = forgottenName
		}
		stale.sockets = append(stale.sockets, r)
	}
	return stale
}

// onThisHost is needed because a socket can be bound to another host's address.
func onThisHost(addr netip.Addr) bool {
	return addr.IsLoopback() || slices.Contains(ownAddresses(), addr)
}

func (s *Sandbox) destroy(socket netfilter.Socket) error {
	return s.spaces().OnNetwork(func() error { return netfilter.Destroy(socket) })
}

// judgeAgain judges a socket as if the sandbox had connected it. If several names led to its address
// it could be for any of them, so each must still be allowed.
func (s *Sandbox) judgeAgain(k netfilter.Socket, old, p *policy.Policy) (r refusedSocket, allowedBefore bool) {
	addr, port := k.Remote.Addr().Unmap(), k.Remote.Port()
	names := s.names.NamesOf(addr)
	didAllow := func(name string) bool { return old.Host(name, addr, k.UDP, port).Allowed }
	names = slices.DeleteFunc(names, func(name string) bool { return !didAllow(name) })
	if len(names) == 0 && didAllow("") {
		names = []string{""}
	}
	for _, name := range names {
		if d := p.Host(name, addr, k.UDP, port); !d.Allowed {
			if len(s.names.KnownAs(addr)) > 1 { // the log must not guess which it was for
				name = ""
			}
			return refusedSocket{k, name, d}, true
		}
	}
	return refusedSocket{k, "", policy.Decision{Allowed: true}}, len(names) > 0
}

// Cut destroys connections, each with an event. After an error some may still be open.
func (s *Sandbox) Cut(stale Stale) (count int, err error) {
	for _, r := range stale.sockets {
		if failure := s.destroy(r.Socket); failure != nil {
			err = cmp.Or(err, failure)
			continue
		}
		remote := unmapped(r.Remote)
		facts := audit.Decided(audit.Net, audit.OpCut, remote.String(), r.why)
		if r.name != "" {
			facts.Target, facts.Detail = joinPort(r.name, remote.Port()), remote.Addr().String()
		}
		facts.Layer = "reload"
		facts.Quiet = facts.Quiet || s.isDiverted(remote) // its client connects again, and that is judged
		s.config.Record(audit.Event{Facts: facts})
		count++
	}
	return count, errors.Join(stale.incomplete, err)
}
