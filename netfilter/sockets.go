package netfilter

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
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
// the remote port 0.
func Sockets(cgroups ...uint64) (all []Socket, err error) {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		for _, protocol := range []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
			const states = 1<<(netlink.TCP_CLOSING+1) - 1
			request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
			request.AddData(sockdiag.InetRequest{Family: family, Protocol: protocol, States: states &^ (1 << netlink.TCP_TIME_WAIT)})
			failure := request.ExecuteIter(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY, func(message []byte) bool {
				if s := sockdiag.ParseInet(message); slices.Contains(cgroups, s.Cgroup) {
					all = append(all, Socket{Local: s.Local, Remote: s.Remote, UDP: protocol == unix.IPPROTO_UDP, Device: s.Device, Cookie: s.Cookie})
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
