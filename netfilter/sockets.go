package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// diagAnswer is struct inet_diag_msg.
type diagAnswer struct {
	Family                uint8
	_                     [3]uint8
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Device                uint32
	Cookie                [2]uint32
	_                     [5]uint32
}

func (a *diagAnswer) endpoint(addr [16]byte, port [2]byte) netip.AddrPort {
	ip := netip.AddrFrom16(addr)
	if a.Family == unix.AF_INET {
		ip = netip.AddrFrom4([4]byte(addr[:]))
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port[:]))
}

// Sockets lists the TCP and UDP sockets that were made in some cgroups. One that only listens has
// the remote port 0.
func Sockets(cgroups ...uint64) (all []Socket, err error) {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		for _, protocol := range []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
			const states = 1<<(netlink.TCP_CLOSING+1) - 1
			request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
			request.AddData(&diagRequest{Family: family, Protocol: protocol, States: states &^ (1 << netlink.TCP_TIME_WAIT)})
			failure := request.ExecuteIter(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY, func(message []byte) bool {
				if s, cgroup := parseSocket(message); slices.Contains(cgroups, cgroup) {
					s.UDP = protocol == unix.IPPROTO_UDP
					all = append(all, s)
				}
				return true
			})
			if failure != nil && err == nil {
				err = fmt.Errorf("list the open sockets (this needs CONFIG_INET_DIAG and CONFIG_INET_UDP_DIAG): %w", failure)
			}
		}
	}
	return all, err
}

// parseSocket gives the cgroup 0 for what has none, such as a connection that is half accepted.
func parseSocket(message []byte) (s Socket, cgroup uint64) {
	var a diagAnswer
	size, err := binary.Decode(message, binary.NativeEndian, &a)
	if err != nil {
		return s, 0
	}
	attributes, _ := nl.ParseRouteAttr(message[size:]) // the kernel's are well formed
	for _, attribute := range attributes {
		if attribute.Attr.Type == netlink.INET_DIAG_CGROUP_ID && len(attribute.Value) == 8 {
			cgroup = binary.NativeEndian.Uint64(attribute.Value)
		}
	}
	return Socket{
		Local: a.endpoint(a.Local, a.LocalPort), Remote: a.endpoint(a.Remote, a.RemotePort),
		Device: a.Device, Cookie: uint64(a.Cookie[1])<<32 | uint64(a.Cookie[0]),
	}, cgroup
}

// TryDestroy finds out whether [Destroy] works, on a socket of its own.
func TryDestroy() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	loopback := [4]byte{127, 0, 0, 1}
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback}), unix.Listen(fd, 0)); err != nil {
		return err
	}
	bound, unnamed := unix.Getsockname(fd)
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	if err := errors.Join(unnamed, err); err != nil {
		return err
	}
	local := netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(bound.(*unix.SockaddrInet4).Port))
	if err := Destroy(Socket{Local: local, Cookie: cookie}); err != nil {
		return err
	}
	if listening, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); err != nil || listening != 0 {
		return errors.New("a socket outlived its destruction")
	}
	return nil
}
