package proxy

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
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
		if cgroup, err := cgroupOf(from, endpoint(conn.LocalAddr())); err != nil || cgroup != d.cgroup || !connected(conn) {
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
	_, err := cgroupOf(endpoint(d.Addr()), netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
	return err
}

func connected(conn *net.TCPConn) bool {
	raw, err := conn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { _, err = unix.Getpeername(int(fd)) }) == nil && err == nil
}

// diagRequest is struct inet_diag_req_v2, with its netlink header.
type diagRequest struct {
	Header                unix.NlMsghdr
	Family, Protocol      uint8
	_                     [2]uint8
	States                uint32
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Device                uint32
	Cookie                uint64
}

// The layout of struct inet_diag_msg, and the attribute that follows it.
const (
	diagRemotePortAt = 6
	diagSize         = 72
	diagCgroupID     = 21
)

var errNoSocket = errors.New("the kernel names no cgroup for it")

// cgroupOf returns the cgroup in which the TCP socket with these IPv4 addresses was made.
func cgroupOf(local, remote netip.AddrPort) (uint64, error) {
	const loopbackDevice, anyCookie = 1, 1<<64 - 1
	r := diagRequest{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, Device: loopbackDevice, Cookie: anyCookie}
	r.Header = unix.NlMsghdr{Len: uint32(binary.Size(r)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(r.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(r.RemotePort[:], remote.Port())
	copy(r.Local[:], local.Addr().AsSlice())
	copy(r.Remote[:], remote.Addr().AsSlice())
	request, _ := binary.Append(nil, binary.NativeEndian, r) // its size is fixed

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, request); err != nil {
		return 0, err
	}
	buffer := make([]byte, 1024)
	n, err := unix.Read(fd, buffer) // the kernel has answered by the time that the write returns
	if err != nil {
		return 0, err
	}
	messages, err := syscall.ParseNetlinkMessage(buffer[:n])
	if err != nil || len(messages) != 1 || messages[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(messages[0].Data) < diagSize {
		return 0, errNoSocket
	}
	answer := messages[0].Data
	if [2]byte(answer[diagRemotePortAt:]) != r.RemotePort { // for want of the socket, it has found a listener on that port
		return 0, errNoSocket
	}
	for rest := answer[diagSize:]; len(rest) >= unix.SizeofRtAttr+8; {
		size, kind := int(binary.NativeEndian.Uint16(rest)), binary.NativeEndian.Uint16(rest[2:])
		if kind == diagCgroupID {
			return binary.NativeEndian.Uint64(rest[unix.SizeofRtAttr:]), nil
		}
		rest = rest[min(max((size+3)&^3, unix.SizeofRtAttr), len(rest)):]
	}
	return 0, errNoSocket
}
