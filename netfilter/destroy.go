package netfilter

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/sockdiag"
)

// Destroy aborts a socket: its peer gets a reset, and its owner ECONNABORTED. It is no error if the
// socket is gone.
func Destroy(s Socket) error {
	protocol := uint8(unix.IPPROTO_TCP)
	if s.UDP {
		protocol = unix.IPPROTO_UDP
	}
	// The library's own SocketDestroy knows neither IPv6 nor cookies.
	request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	request.AddData(sockdiag.About(protocol, s.Local, s.Remote, s.Device, s.Cookie))
	if _, err := request.Execute(unix.NETLINK_SOCK_DIAG, 0); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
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
