package bpf

import (
	"errors"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf/obj"
	"github.com/agentd/agentd/internal/linux/rawfd"
)

// SteerDNS sends the sandboxes' DNS queries to conn, a TCP listener or a UDP socket bound to local
// on loopback. The programs know the socket itself, so nobody gains by taking its port later.
func (k *Kernel) SteerDNS(conn syscall.Conn, local netip.AddrPort, udp bool) error {
	err := k.MarkResolver(conn)
	which := resolverIndex(local.Addr(), udp)
	return errors.Join(err, k.maps.ResolverPorts.Put(which, local.Port()), k.maps.Outages.Put(which, uint64(0)))
}

// MarkResolver lets the queries in another network namespace reach conn, which is bound there to the resolver's port.
func (k *Kernel) MarkResolver(conn syscall.Conn) error {
	return rawfd.Use(conn, func(fd int) error {
		return k.maps.Sockets.Put(int32(fd), obj.NetSocketState{Resolver: true})
	})
}

func resolverIndex(addr netip.Addr, udp bool) (which uint32) {
	if addr.Is6() {
		which += 2
	}
	if udp {
		which++
	}
	return which
}

// ResolverPort returns the port that queries were last steered to, or 0. Sockets may be waiting for an
// answer from it.
func (k *Kernel) ResolverPort(addr netip.Addr, udp bool) (port uint16, err error) {
	err = k.maps.ResolverPorts.Lookup(resolverIndex(addr, udp), &port)
	return port, err
}

// Query is a DNS query that was sent over UDP.
type Query struct {
	From   netip.AddrPort
	Packet []byte
}

// KeptQueries returns the queries, no older than maxAge, that ForgetQuery has not been called for. Among
// them are those that were sent while no daemon ran.
func (k *Kernel) KeptQueries(maxAge time.Duration) (queries []Query, err error) {
	now := readClock(unix.CLOCK_MONOTONIC)
	// Sandboxes change the map meanwhile, so the walk may meet a key twice.
	seen := map[obj.NetQueryKey]bool{}
	err = each(k.maps.KeptQueries, func(key obj.NetQueryKey, kept obj.NetKeptQuery) {
		if seen[key] || now-time.Duration(kept.Time) > maxAge {
			return
		}
		seen[key] = true
		from := fromEndpoint(key.Source, networkOrder(key.Port))
		queries = append(queries, Query{From: from, Packet: kept.Bytes[:kept.Size]})
	})
	return queries, err
}

// ForgetQuery keeps the next daemon from answering a query over UDP again.
func (k *Kernel) ForgetQuery(from netip.AddrPort, id uint16) {
	_ = k.maps.KeptQueries.Delete(queryKey(from, true, id)) // it may have been too long to keep, or pushed out
}

func queryKey(from netip.AddrPort, udp bool, id uint16) obj.NetQueryKey {
	key := obj.NetQueryKey{Source: toAddress(from.Addr()), Port: networkOrder(from.Port())}
	if udp {
		key.Udp, key.Id = 1, networkOrder(id)
	}
	return key
}

// Sender is who sent a DNS query.
type Sender struct {
	Cgroup    uint64
	PID, PPID int
}

// QuerySender returns who sent the UDP query with this id, or made this TCP connection. Whatever
// reaches the resolver's port from outside every sandbox has no sender.
func (k *Kernel) QuerySender(from netip.AddrPort, udp bool, id uint16) (Sender, bool) {
	lookup := k.maps.Queries.LookupAndDelete
	if udp { // the entry stays, since two queries may be alike
		lookup = k.maps.Queries.Lookup
	}
	var s obj.NetSender
	err := lookup(queryKey(from, udp, id), &s)
	return Sender{s.Sandbox, int(s.Pid), int(s.Ppid)}, err == nil
}
