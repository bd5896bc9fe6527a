// Package resolver answers the DNS queries of every sandbox. It forwards only the names that a
// sandbox's policy allows, and opens their addresses to that sandbox before it replies.
package resolver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/miekg/dns"

	"github.com/agentd/agentd/bpf"
)

// Resolver listens on loopback, on ports of the kernel's choosing.
type Resolver struct {
	kernel *bpf.Kernel
	find   func(cgroup uint64) *Client

	upstream watchedFile[upstream]
	hosts    watchedFile[[]hostEntry]
}

// Start starts a resolver. find returns a sandbox's client, or nil.
func Start(kernel *bpf.Kernel, find func(cgroup uint64) *Client) (*Resolver, error) {
	r := &Resolver{
		kernel: kernel, find: find,
		upstream: watchedFile[upstream]{path: "/etc/resolv.conf", parse: parseUpstream},
		hosts:    watchedFile[[]hostEntry]{path: "/etc/hosts", parse: parseHosts},
	}
	if err := r.listen(netip.AddrFrom4([4]byte{127, 0, 0, 1})); err != nil {
		return nil, fmt.Errorf("start the resolver (is the loopback interface up?): %w", err)
	}
	// Without IPv6, queries to IPv6 servers are refused.
	if err := r.listen(netip.IPv6Loopback()); err != nil && !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EAFNOSUPPORT) {
		return nil, fmt.Errorf("start the resolver: %w", err)
	}
	return r, nil
}

func (r *Resolver) listen(ip netip.Addr) error {
	udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: ip.AsSlice()})
	if err != nil {
		return err
	}
	// Go would listen with MPTCP, and the programs would find an inner socket that lacks the resolver's mark.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	stream, err := config.Listen(context.Background(), "tcp", netip.AddrPortFrom(ip, 0).String())
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	tcp := stream.(*net.TCPListener)
	for _, server := range []*dns.Server{{PacketConn: udp, UDPSize: dns.DefaultMsgSize}, {Listener: listener{tcp, r}}} {
		server.Handler, server.ReadTimeout = r, 10*time.Second
		if server.PacketConn != nil {
			server.ReadTimeout = 24 * time.Hour // or it wakes an idle daemon
		}
		go server.ActivateAndServe() //nolint:errcheck // it ends only with the daemon
	}
	port := func(a interface{ AddrPort() netip.AddrPort }) netip.AddrPort {
		return netip.AddrPortFrom(ip, a.AddrPort().Port())
	}
	return errors.Join(r.kernel.SteerDNS(udp, port(udp.LocalAddr().(*net.UDPAddr)), true),
		r.kernel.SteerDNS(tcp, port(tcp.Addr().(*net.TCPAddr)), false))
}

// asker is where a query came from. As a connection's remote address it reaches the handler.
type asker struct {
	net.Addr
	*Client
	bpf.Sender
}

func (r *Resolver) identify(from net.Addr, port netip.AddrPort, udp bool, id uint16) (a asker, ok bool) {
	if a.Sender, ok = r.kernel.QuerySender(port, udp, id); ok {
		a.Addr, a.Client = from, r.find(a.Cgroup)
	}
	return a, a.Client != nil
}

// listener accepts only sandboxes' connections, and only so many from each.
type listener struct {
	*net.TCPListener
	r *Resolver
}

func (l listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		from := conn.RemoteAddr().(*net.TCPAddr)
		if a, ok := l.r.identify(from, from.AddrPort(), false, 0); ok && a.connections.take() {
			return &connection{Conn: conn, asker: a}, nil
		}
		conn.Close()
	}
}

type connection struct {
	net.Conn
	asker  asker
	closed sync.Once
}

func (c *connection) RemoteAddr() net.Addr { return c.asker }

func (c *connection) Close() error {
	c.closed.Do(c.asker.connections.release)
	return c.Conn.Close()
}

// ServeDNS answers one query.
func (r *Resolver) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	a, ok := w.RemoteAddr().(asker)
	size := dns.MaxMsgSize
	if from, udp := w.RemoteAddr().(*net.UDPAddr); udp {
		a, ok = r.identify(from, from.AddrPort(), true, query.Id)
		size = dns.MinMsgSize
		if options := query.IsEdns0(); options != nil {
			size = int(options.UDPSize())
		}
	}
	if !ok || len(query.Question) != 1 {
		return
	}
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	r.answer(a, query.Question[0], reply)
	if query.IsEdns0() != nil {
		reply.SetEdns0(ednsSize, false)
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // the client may be gone
}
