// Package sockdiag speaks sock_diag, by which the kernel describes sockets.
//
// Libraries for it list all sockets to find one, which is slow, and can skip it while others come and go. Nor does it
// use mdlayher/netlink: the broker and the proxy ask at each connection, and that takes four times the CPU time.
package sockdiag

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

var errNoSocket = errors.New("the kernel knows no such socket")

// ask sends a request about one socket, and returns the answer.
func ask[R unixRequest | InetRequest](request R) ([]byte, error) {
	header := unix.NlMsghdr{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	header.Len = uint32(unix.SizeofNlMsghdr + binary.Size(request))
	message, _ := binary.Append(nil, binary.NativeEndian, header) // both have a fixed size
	message, _ = binary.Append(message, binary.NativeEndian, request)

	const kind = unix.SOCK_DGRAM | unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	fd, err := unix.Socket(unix.AF_NETLINK, kind, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, message); err != nil {
		return nil, err
	}
	buffer := make([]byte, 1024)
	n, err := unix.Read(fd, buffer) // the kernel has answered by the time that the write returns
	if err != nil {
		return nil, err
	}
	answers, err := syscall.ParseNetlinkMessage(buffer[:n])
	if err != nil || len(answers) != 1 || answers[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return nil, errNoSocket
	}
	return answers[0].Data, nil
}

// attribute returns the value of one among the attributes that end an answer, or nil.
func attribute(rest []byte, kind uint16) []byte {
	for len(rest) >= unix.SizeofRtAttr {
		size := int(binary.NativeEndian.Uint16(rest))
		if size < unix.SizeofRtAttr || size > len(rest) {
			break
		}
		if binary.NativeEndian.Uint16(rest[2:]) == kind {
			return rest[unix.SizeofRtAttr:size]
		}
		rest = rest[min((size+3)&^3, len(rest)):]
	}
	return nil
}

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

// unixRequest is struct unix_diag_req.
type unixRequest struct {
	Family              uint8
	_                   [3]uint8
	States, Inode, Show uint32
	Cookie              uint64
}

// UnixID is how the kernel finds a Unix socket. The cookie is never reused.
type UnixID struct {
	inode  uint32
	cookie uint64
}

// UnixOf returns the id of an open socket.
func UnixOf(fd int) (UnixID, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return UnixID{}, err
	}
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	return UnixID{uint32(stat.Ino), cookie}, err
}

// Lookup reports whether the socket still exists, and the inode of its peer, or 0.
func (id UnixID) Lookup() (peer uint32, alive bool) {
	const showPeer, peerAttribute, answerSize = 4, 2, 16 // of struct unix_diag_msg
	answer, err := ask(unixRequest{Family: unix.AF_UNIX, Inode: id.inode, Show: showPeer, Cookie: id.cookie})
	if err != nil || len(answer) < answerSize {
		return 0, false
	}
	if value := attribute(answer[answerSize:], peerAttribute); len(value) == 4 {
		peer = binary.NativeEndian.Uint32(value)
	}
	return peer, true
}
