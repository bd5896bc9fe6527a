package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/sockdiag"
)

// Socket names a socket to the kernel. The addresses are in the form that the socket has them.
type Socket struct {
	Local, Remote netip.AddrPort
	UDP           bool
	// Device is the index of the interface that it is bound to, if any.
	Device uint32
	// Cookie is never reused, so a later socket with the same addresses is safe.
	Cookie uint64
}

// Sockets lists the TCP and UDP sockets that were made in some cgroups. One that only listens has
// the remote port 0. With an error, it returns those of the kinds that it could list.
func Sockets(cgroups ...uint64) (all []Socket, err error) {
	const states = (1<<(unix.BPF_TCP_CLOSING+1) - 1) &^ (1 << unix.BPF_TCP_TIME_WAIT)
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		for _, protocol := range []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
			query := sockdiag.InetRequest{Family: family, Protocol: protocol, States: states}
			answers, listErr := diagnose(unix.SOCK_DIAG_BY_FAMILY, netlink.Dump, query)
			if listErr != nil && err == nil {
				err = fmt.Errorf("list the open sockets (this needs CONFIG_INET_DIAG and CONFIG_INET_UDP_DIAG): %w",
					listErr)
			}
			for _, answer := range answers {
				if s := sockdiag.ParseInet(answer.Data); slices.Contains(cgroups, s.Cgroup) {
					all = append(all, Socket{s.Local, s.Remote, protocol == unix.IPPROTO_UDP, s.Device, s.Cookie})
				}
			}
		}
	}
	return all, err
}

// diagnose sends one message to sock_diag, and returns the answers.
func diagnose(typ netlink.HeaderType, flags netlink.HeaderFlags, r sockdiag.InetRequest) ([]netlink.Message, error) {
	socket, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return nil, errnoOf(err)
	}
	defer socket.Close()
	data, _ := binary.Append(nil, binary.NativeEndian, r) // its size is fixed
	header := netlink.Header{Type: typ, Flags: netlink.Request | flags}
	answers, err := socket.Execute(netlink.Message{Header: header, Data: data})
	return answers, errnoOf(err)
}

// Destroy aborts a socket: its peer gets a reset, and its owner ECONNABORTED. It is no error if the
// socket is gone.
func Destroy(s Socket) error {
	about := sockdiag.About(protocolOf(s.UDP), s.Local, s.Remote, s.Device, s.Cookie)
	_, err := diagnose(unix.SOCK_DESTROY, netlink.Acknowledge, about)
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
		return fmt.Errorf("destroy the socket to %s (this needs CONFIG_INET_DIAG_DESTROY): %w", s.Remote, err)
	}
	return nil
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
	bound, nameErr := unix.Getsockname(fd)
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	if err := errors.Join(nameErr, err); err != nil {
		return err
	}
	local := netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(bound.(*unix.SockaddrInet4).Port))
	if err := Destroy(Socket{Local: local, Cookie: cookie}); err != nil {
		return err
	}
	listening, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	if err != nil || listening != 0 {
		return errors.New("a socket outlived its destruction")
	}
	return nil
}
