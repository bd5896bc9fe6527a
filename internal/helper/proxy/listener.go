package proxy

import (
	"net"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/rawfd"
	"github.com/agentd/agentd/internal/linux/sockdiag"
)

// listener accepts one sandbox. The BPF programs refuse its daemon's other sandboxes at connect(), but run for
// nobody else, so the kernel is asked here in which cgroup the other end of each connection was made.
type listener struct {
	*net.TCPListener
	cgroup uint64
	open   *atomic.Int32 // connections, of all listeners
	record func(from netip.AddrPort, why string, stranger bool)
}

func endpoint(a net.Addr) netip.AddrPort {
	at := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

// Accept resets every connection that it does not return, before a byte of it is read.
func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		from := endpoint(conn.RemoteAddr())
		// A connection that was reset no longer holds its addresses, and another socket may have them by now.
		cgroup, err := sockdiag.CgroupOf(from, endpoint(conn.LocalAddr()))
		switch {
		case err != nil || cgroup != l.cgroup || !connected(conn):
			l.record(from, "Only an open socket of this sandbox may use its proxy.", true)
		case l.open.Add(1) > maxConnections:
			l.open.Add(-1)
			l.record(from, "The sandbox has too many connections to its proxy; close some.", false)
		default:
			return conn, nil
		}
		_ = conn.SetLinger(0) // failing that, it is merely closed
		conn.Close()
	}
}

// selfTest finds out whether the kernel answers such questions, by asking about the listener.
func (l *listener) selfTest() error {
	_, err := sockdiag.CgroupOf(endpoint(l.Addr()), netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
	return err
}

func connected(conn *net.TCPConn) bool {
	err := rawfd.Use(conn, func(fd int) error {
		_, err := unix.Getpeername(fd)
		return err
	})
	return err == nil
}
