package proxy

import (
	"net"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/sockdiag"
)

// door lets in one sandbox. The BPF programs refuse its daemon's other sandboxes at connect(), but run for
// nobody else, so the kernel is asked here in which cgroup the other end of each connection was made.
type door struct {
	*net.TCPListener
	cgroup     uint64
	open       *atomic.Int32 // connections, of all doors
	turnedAway func(from netip.AddrPort, why string, stranger bool)
}

func endpoint(a net.Addr) netip.AddrPort {
	at := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

// Accept resets every connection that it does not return, before a byte of it is read.
func (d *door) Accept() (net.Conn, error) {
	for {
		conn, err := d.AcceptTCP()
		if err != nil {
			return nil, err
		}
		from := endpoint(conn.RemoteAddr())
		// A connection that was reset no longer holds its addresses, and another socket may have them by now.
		if cgroup, err := sockdiag.CgroupOf(from, endpoint(conn.LocalAddr())); err != nil || cgroup != d.cgroup || !connected(conn) {
			d.turnedAway(from, "Only an open socket of this sandbox may use its proxy.", true)
		} else if d.open.Add(1) > maxConnections {
			d.open.Add(-1)
			d.turnedAway(from, "The sandbox has too many connections to its proxy; close some.", false)
		} else {
			return conn, nil
		}
		_ = conn.SetLinger(0) // failing that, it is merely closed
		conn.Close()
	}
}

// try finds out whether the kernel answers such questions, by asking about the listener.
func (d *door) try() error {
	_, err := sockdiag.CgroupOf(endpoint(d.Addr()), netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
	return err
}

func connected(conn *net.TCPConn) bool {
	raw, err := conn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { _, err = unix.Getpeername(int(fd)) }) == nil && err == nil
}
