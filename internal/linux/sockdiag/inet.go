package sockdiag

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// InetID is struct inet_diag_sockid.
type InetID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	// Device is the index of the interface that the socket is bound to, if any.
	Device uint32
	Cookie uint64
}

// InetRequest is struct inet_diag_req_v2.
type InetRequest struct {
	Family, Protocol uint8
	_                [2]uint8
	States           uint32
	InetID
}

// About returns the request for one socket. The addresses are in the form that the socket has them.
func About(protocol uint8, local, remote netip.AddrPort, device uint32, cookie uint64) InetRequest {
	r := InetRequest{Family: unix.AF_INET6, Protocol: protocol, InetID: InetID{Device: device, Cookie: cookie}}
	if local.Addr().Is4() {
		r.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(r.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(r.RemotePort[:], remote.Port())
	copy(r.Local[:], local.Addr().AsSlice())
	copy(r.Remote[:], remote.Addr().AsSlice())
	return r
}

// Inet is what the kernel says of a TCP or UDP socket.
type Inet struct {
	Local, Remote netip.AddrPort
	Device        uint32
	Cookie        uint64
	// Cgroup is where it was made, or 0 for what has none, such as a connection that is half accepted.
	Cgroup uint64
}

// ParseInet reads an answer, or returns the zero Inet.
func ParseInet(answer []byte) Inet {
	const cgroupAttribute = 21
	var a struct { // inet_diag_msg
		Family uint8
		_      [3]uint8
		InetID
		_ [5]uint32
	}
	size, err := binary.Decode(answer, binary.NativeEndian, &a)
	if err != nil {
		return Inet{}
	}
	endpoint := func(addr [16]byte, port [2]byte) netip.AddrPort {
		ip := netip.AddrFrom16(addr)
		if a.Family == unix.AF_INET {
			ip = netip.AddrFrom4([4]byte(addr[:]))
		}
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port[:]))
	}
	s := Inet{
		Local: endpoint(a.Local, a.LocalPort), Remote: endpoint(a.Remote, a.RemotePort),
		Device: a.Device, Cookie: a.Cookie,
	}
	if value := attribute(answer[size:], cgroupAttribute); len(value) == 8 {
		s.Cgroup = binary.NativeEndian.Uint64(value)
	}
	return s
}

// CgroupOf returns the cgroup in which the TCP socket with these addresses, on loopback, was made.
func CgroupOf(local, remote netip.AddrPort) (uint64, error) {
	const loopbackDevice, anyCookie = 1, 1<<64 - 1
	answer, err := ask(About(unix.IPPROTO_TCP, local, remote, loopbackDevice, anyCookie))
	if err != nil {
		return 0, err
	}
	// If there is no such socket, the kernel answers with a listener on its port.
	if s := ParseInet(answer); s.Remote.Port() == remote.Port() && s.Cgroup != 0 {
		return s.Cgroup, nil
	}
	return 0, errNoSocket
}
