package proxy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/rawfd"
	"github.com/agentd/agentd/internal/linux/sockdiag"
	"github.com/agentd/agentd/policy"
)

// listener accepts one sandbox. The BPF programs refuse its daemon's other sandboxes at connect(), but run for
// nobody else, so the kernel is asked here in which cgroup the other end of each connection was made.
type listener struct {
	*net.TCPListener
	client
	host, rule string // for events
}

// client is the sandbox that all listeners serve.
type client struct {
	cgroup uint64
	open   *atomic.Int32 // its connections
	record func(audit.Facts)
}

// listen opens a port on loopback for what goes to a host.
func (c client) listen(host, rule string) (*listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // the BPF programs know only TCP
	tcp, err := config.Listen(context.Background(), "tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &listener{TCPListener: tcp.(*net.TCPListener), client: c, host: host, rule: rule}
	if err := l.selfTest(); err != nil {
		return nil, fmt.Errorf("ask the kernel whose a socket is (this needs CONFIG_INET_DIAG): %w", err)
	}
	return l, nil
}

func (l *listener) port() uint16 { return endpoint(l.Addr()).Port() }

func newServer(h http.Handler) *http.Server {
	return &http.Server{
		Handler: h, MaxHeaderBytes: maxHeader, ReadHeaderTimeout: time.Minute, DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
	}
}

// counted is a connection that counts as open until it is closed, whoever has taken it over by then.
type counted struct {
	*net.TCPConn
	uncount func()
}

func (c counted) Close() error {
	c.uncount()
	return c.TCPConn.Close()
}

// recordReset records a connection that was reset. A stranger's is no fault of the sandbox's, so it is quiet.
func (l *listener) recordReset(from netip.AddrPort, why string, stranger bool) {
	facts := audit.Decided(audit.Net, audit.OpRequest, l.host, policy.Guard(l.rule, why))
	facts.Detail = "from " + from.Addr().String()
	facts.Quiet, facts.Layer = stranger, Role
	l.record(facts)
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
			l.recordReset(from, "Only an open socket of this sandbox may use its proxy.", true)
		case l.open.Add(1) > maxConnections:
			l.open.Add(-1)
			l.recordReset(from, "The sandbox has too many connections to its proxy; close some.", false)
		default:
			return counted{conn, sync.OnceFunc(func() { l.open.Add(-1) })}, nil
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
