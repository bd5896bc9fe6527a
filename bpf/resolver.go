package bpf

import (
	"errors"
	"net/netip"
	"syscall"
)

// SteerDNS sends the sandboxes' DNS queries to conn, a TCP listener or a UDP socket bound to local
// on loopback. The programs know the socket itself, so nobody gains by taking its port later.
func (k *Kernel) SteerDNS(conn syscall.Conn, local netip.AddrPort, udp bool) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var marked error
	err = raw.Control(func(fd uintptr) { marked = k.maps.Sockets.Put(int32(fd), netSocketState{Resolver: true}) })
	var which uint32
	if local.Addr().Is6() {
		which += 2
	}
	if udp {
		which++
	}
	return errors.Join(err, marked, k.maps.ResolverPorts.Put(which, local.Port()))
}

// Sender is who sent a DNS query.
type Sender struct {
	Cgroup    uint64
	PID, PPID int
}

// QuerySender returns who sent the UDP query with this id, or made this TCP connection. Whatever
// reaches the resolver's port from outside every sandbox has no sender.
func (k *Kernel) QuerySender(from netip.AddrPort, udp bool, id uint16) (Sender, bool) {
	key, lookup := netQueryKey{Source: address(from.Addr()), Port: networkOrder(from.Port())}, k.maps.Queries.LookupAndDelete
	if udp { // the entry stays, since two queries may be alike
		key.Udp, key.Id, lookup = 1, networkOrder(id), k.maps.Queries.Lookup
	}
	var s netSender
	err := lookup(key, &s)
	return Sender{s.Sandbox, int(s.Pid), int(s.Ppid)}, err == nil
}
