package sandbox

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/netfilter"
	"github.com/agentd/agentd/policy"
)

var (
	notAPeer      = policy.Decision{Rule: &policy.Rule{Name: "network.listen", Reason: "No rule lets this address connect to the sandbox's servers."}}
	forgottenName = policy.Decision{Rule: &policy.Rule{Name: "network.allow", Reason: "The rules were narrowed, and the name by which this address was reached is no longer known."}}
)

// refusedSocket is a connection that a new policy refuses.
type refusedSocket struct {
	netfilter.Socket
	name string
	why  policy.Decision
}

func unmapped(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

// refusedSockets finds the connections that old allowed and p does not. Even with an error it returns
// those that it found.
func (s *Sandbox) refusedSockets(old, p *policy.Policy) (refused []refusedSocket, err error) {
	helpers, err := s.helpers().ID()
	if err != nil {
		return nil, err
	}
	sockets, err := netfilter.Sockets(s.cgroupID, helpers)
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
	narrowed, oldPeers, peers := old.NetworkGain(p) != "", old.Peers(), p.Peers()
	for _, k := range sockets {
		local, remote := unmapped(k.Local), unmapped(k.Remote)
		if remote.Port() == 0 || own[ends{remote, local, k.UDP}] && onThisHost(remote.Addr()) {
			continue
		}
		addr := remote.Addr()
		covers := func(peer netip.Prefix) bool { return peer.Contains(addr) }
		r, wasAllowed := s.judgeAgain(k, old, p)
		wasPeer, isPeer := slices.ContainsFunc(oldPeers, covers), slices.ContainsFunc(peers, covers)
		// The kernel does not say who began a connection.
		accepted := wasPeer && !k.UDP && listening[local.Port()]
		switch {
		case !r.why.Allowed:
		case wasPeer && !isPeer && (accepted || !wasAllowed && !addr.IsLoopback()):
			r.why = notAPeer
		case wasAllowed || accepted || !narrowed || k.UDP || addr.IsLoopback(): // datagrams are judged one by one
			continue
		case p.Host("", addr, false, remote.Port()).Allowed:
			continue
		default:
			r.why = forgottenName
		}
		refused = append(refused, r)
	}
	return refused, err
}

// onThisHost is needed because a socket can be bound to another host's address.
func onThisHost(addr netip.Addr) bool {
	if addr.IsLoopback() {
		return true
	}
	own, _ := net.InterfaceAddrs() // in doubt, the rules decide
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}

// judgeAgain judges a socket as if the sandbox had connected it. If several names led to its address
// it could be for any of them, so each must still be allowed.
func (s *Sandbox) judgeAgain(k netfilter.Socket, old, p *policy.Policy) (r refusedSocket, wasAllowed bool) {
	addr, port := k.Remote.Addr().Unmap(), k.Remote.Port()
	names := s.names.NamesOf(addr)
	allowedBefore := func(name string) bool { return old.Host(name, addr, k.UDP, port).Allowed }
	if names = slices.DeleteFunc(names, func(name string) bool { return !allowedBefore(name) }); len(names) == 0 && allowedBefore("") {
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

// cut destroys sockets, each with an event.
func (s *Sandbox) cut(sockets []refusedSocket) (count int, err error) {
	for _, r := range sockets {
		if failure := netfilter.Destroy(r.Socket); failure != nil {
			err = cmp.Or(err, failure)
			continue
		}
		remote := unmapped(r.Remote)
		facts := audit.Decided(audit.Net, "cut", remote.String(), r.why)
		if r.name != "" {
			facts.Target, facts.Detail = r.name+":"+strconv.Itoa(int(remote.Port())), remote.Addr().String()
		}
		facts.Layer = "reload"
		s.add(audit.Event{Facts: facts})
		count++
	}
	return count, err
}
