package resolver

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/linux/rawfd"
)

const (
	headerSize = 12
	// maxQuery leaves room for the longest name, with padding and options.
	maxQuery = 1024
	// receiveBuffer holds some 20,000 queries. It costs memory only while they wait.
	receiveBuffer = 8 << 20
	idleTimeout   = 10 * time.Second
	// maxQueryAge is longer than any client waits for an answer.
	maxQueryAge = time.Minute
)

// port is the resolver's sockets at one address.
type port struct {
	*Resolver
	network uint64 // as in Container
	udp     *net.UDPConn
	tcp     *net.TCPListener
}

func (r *Resolver) listen(ip netip.Addr) error {
	udp, err := bindAgain(r.kernel, ip, true, func(at netip.AddrPort) (*net.UDPConn, error) {
		return net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	})
	if err != nil {
		return err
	}
	tcp, err := bindAgain(r.kernel, ip, false, listenTCP)
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	err = errors.Join(makeRoomForBursts(udp),
		r.kernel.SteerDNS(udp, udp.LocalAddr().(*net.UDPAddr).AddrPort(), true),
		r.kernel.SteerDNS(tcp, tcp.Addr().(*net.TCPAddr).AddrPort(), false))
	if err != nil {
		return err
	}
	// From here on, queries arrive at the socket.
	missed, p := r.missedQueries(ip), port{r, 0, udp, tcp}
	r.loops = append(r.loops, func() { p.readDatagrams(missed) }, p.accept)
	return nil
}

// bindAgain binds to the last daemon's port, since clients that are waiting take an answer from no other.
// If somebody else has that port, any will do.
func bindAgain[S *net.UDPConn | *net.TCPListener](
	kernel *bpf.Kernel, ip netip.Addr, udp bool, bind func(netip.AddrPort) (S, error),
) (S, error) {
	number, err := kernel.ResolverPort(ip, udp)
	if err != nil {
		return nil, err
	}
	socket, err := bind(netip.AddrPortFrom(ip, number))
	if errors.Is(err, unix.EADDRINUSE) {
		return bind(netip.AddrPortFrom(ip, 0))
	}
	return socket, err
}

func listenTCP(at netip.AddrPort) (*net.TCPListener, error) {
	// Go would listen with MPTCP, and the programs would find an inner socket that lacks the resolver's mark.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", at.String())
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

// missedQueries returns those of ip's family that the last daemon did not answer, or that found no daemon.
func (r *Resolver) missedQueries(ip netip.Addr) []bpf.Query {
	queries, err := r.kernel.KeptQueries(maxQueryAge)
	if err != nil {
		slog.Warn("cannot read all the queries that await an answer; their clients must ask again", "error", err)
	}
	return slices.DeleteFunc(queries, func(q bpf.Query) bool { return q.From.Addr().Is4() != ip.Is4() })
}

// makeRoomForBursts enlarges the buffer that all sandboxes share, and keeps out of it the datagrams
// that are too large to be queries, a few of which would fill it.
func makeRoomForBursts(udp *net.UDPConn) error {
	const udpHeaderSize = 8
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_LEN},
		{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K, K: udpHeaderSize + maxQuery, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: udpHeaderSize + maxQuery},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	return rawfd.Use(udp, func(fd int) error {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBuffer); err != nil {
			return err
		}
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, program)
	})
}

// identify takes no query for a sandbox of another network, where the same address and port are somebody else's.
func (p port) identify(from netip.AddrPort, udp bool, id uint16) (asker, bool) {
	sender, ok := p.kernel.QuerySender(from, udp, id)
	if !ok {
		return asker{}, false
	}
	c := p.find(sender.Cgroup)
	return asker{c, sender}, c != nil && c.network == p.network
}

// backOff waits out a shortage of memory or descriptors.
func backOff(err error) {
	slog.Error("the resolver cannot take queries; trying again", "error", err)
	time.Sleep(time.Second)
}

// readDatagrams serves every sandbox, so it does no more than hand each query to the one that sent it.
func (p port) readDatagrams(missed []bpf.Query) {
	for _, query := range missed {
		p.takeDatagram(query.From, query.Packet)
	}
	buffer := make([]byte, maxQuery)
	for {
		n, from, err := p.udp.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			backOff(err)
		}
		p.takeDatagram(from, bytes.Clone(buffer[:n]))
	}
}

func (p port) takeDatagram(from netip.AddrPort, query []byte) {
	if len(query) < headerSize {
		return
	}
	id := binary.BigEndian.Uint16(query)
	a, ok := p.identify(from, true, id)
	if !ok {
		return
	}
	send := func(reply []byte) {
		if reply == nil { // it stays with the kernel, for the next daemon
			return
		}
		_, _ = p.udp.WriteToUDPAddrPort(reply, from) // the client may be gone
		p.kernel.ForgetQuery(from, id)
	}
	a.backlog.add(func() { a.serveDatagram(query, send) })
}

// serveDatagram leaves a query that must wait for a server to a goroutine of its own.
func (a asker) serveDatagram(query []byte, send func([]byte)) {
	x := a.begin(query, true)
	switch {
	case x == nil:
	case x.ready():
		send(x.finish())
	case a.waiting.take():
		go func() {
			defer a.waiting.release()
			send(x.finish())
		}()
	}
}

// accept takes only sandboxes' connections, and only so many from each.
func (p port) accept() {
	for {
		conn, err := p.tcp.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			backOff(err)
			continue
		}
		a, ok := p.identify(conn.RemoteAddr().(*net.TCPAddr).AddrPort(), false, 0)
		if !ok || !a.connections.take() {
			conn.Close()
			continue
		}
		go func() {
			defer a.connections.release()
			defer conn.Close()
			for a.serveStream(conn) {
			}
		}()
	}
}

// serveStream answers one query, and reports whether another may follow.
func (a asker) serveStream(conn net.Conn) bool {
	var size uint16
	_ = conn.SetReadDeadline(time.Now().Add(idleTimeout)) // if it is closed, the read tells
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil || size > maxQuery {
		return false
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil {
		return false
	}
	x := a.begin(query, false)
	if x == nil {
		return false
	}
	reply := x.finish()
	if reply == nil {
		return false
	}
	_ = conn.SetWriteDeadline(time.Now().Add(idleTimeout)) // if it is closed, the write tells
	_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	return err == nil
}
