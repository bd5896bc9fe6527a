package resolver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/linux/rawfd"
)

// settings say how a sandbox resolves names. Each returns the same pointer until its file has changed.
type settings interface {
	nameServers() *upstream
	hostsFile() *hosts
}

func (r *Resolver) nameServers() *upstream { return r.upstream.get() }
func (r *Resolver) hostsFile() *hosts      { return r.hosts.get() }

// Container is where a sandbox has files of its own in /etc, and perhaps a network. Its name servers are asked from
// there, since one such as Docker's answers nowhere else.
type Container struct {
	Spaces *namespace.Set
	// Network identifies its network namespace, and is 0 for the daemon's.
	Network uint64

	mu                    sync.Mutex
	resolvText, hostsText []byte
	upstream              *upstream
	hosts                 *hosts
}

// SetFiles takes the text of its resolv.conf and hosts. It must be called before [Resolver.Add].
func (c *Container) SetFiles(resolvText, hostsText []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.upstream == nil || !bytes.Equal(resolvText, c.resolvText) {
		c.resolvText, c.upstream = resolvText, parseUpstream(resolvText)
		c.upstream.from = c.Spaces
	}
	if c.hosts == nil || !bytes.Equal(hostsText, c.hostsText) {
		c.hostsText, c.hosts = hostsText, parseHosts(hostsText)
	}
}

func (c *Container) nameServers() *upstream {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.upstream
}

func (c *Container) hostsFile() *hosts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hosts
}

// outpost is the resolver's sockets in another network namespace, which the sandboxes there share.
type outpost struct {
	sockets []io.Closer
	users   int
}

func (o *outpost) close() {
	for _, socket := range o.sockets {
		socket.Close()
	}
}

// ServeIn answers the queries in a container's network until stop is called. The kernel leads them to the same ports
// in every namespace.
func (r *Resolver) ServeIn(c *Container) (stop func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.outposts[c.Network]
	if o == nil {
		o = &outpost{}
		if err := c.Spaces.OnNetwork(func() error { return r.openOutpost(o, c.Network) }); err != nil {
			o.close()
			return nil, fmt.Errorf("start the resolver in the container's network: %w", err)
		}
		r.outposts[c.Network] = o
	}
	o.users++
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		o.users--
		if o.users == 0 {
			o.close()
			delete(r.outposts, c.Network)
		}
	}), nil
}

func (r *Resolver) openOutpost(o *outpost, network uint64) error {
	// A container's loopback interface may come up later.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		return rawfd.UseRaw(conn, func(fd int) error {
			return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_FREEBIND, 1)
		})
	}}
	config.SetMultipathTCP(false)
	for _, ip := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		udpPort, udpErr := r.kernel.ResolverPort(ip, true)
		tcpPort, tcpErr := r.kernel.ResolverPort(ip, false)
		if err := errors.Join(udpErr, tcpErr); err != nil || udpPort == 0 { // the host has no IPv6
			return err
		}
		packets, err := config.ListenPacket(context.Background(), "udp", netip.AddrPortFrom(ip, udpPort).String())
		if err != nil {
			return err
		}
		o.sockets = append(o.sockets, packets)
		streams, err := config.Listen(context.Background(), "tcp", netip.AddrPortFrom(ip, tcpPort).String())
		if err != nil {
			return err
		}
		o.sockets = append(o.sockets, streams)
		p := port{r, network, packets.(*net.UDPConn), streams.(*net.TCPListener)}
		err = errors.Join(makeRoomForBursts(p.udp), r.kernel.MarkResolver(p.udp), r.kernel.MarkResolver(p.tcp))
		if err != nil {
			return err
		}
		go p.readDatagrams(r.missedQueries(ip))
		go p.accept()
	}
	return nil
}
