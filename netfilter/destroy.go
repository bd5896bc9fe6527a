package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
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

// diagRequest is struct inet_diag_req_v2. The library's own SocketDestroy knows neither IPv6 nor
// cookies.
type diagRequest struct {
	Family, Protocol      uint8
	_                     [2]uint8
	States                uint32
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Device                uint32
	Cookie                [2]uint32
}

func (r *diagRequest) Len() int { return binary.Size(r) }

func (r *diagRequest) Serialize() []byte {
	data, _ := binary.Append(nil, binary.NativeEndian, r) // its size is fixed
	return data
}

// Destroy aborts a socket: its peer gets a reset, and its owner ECONNABORTED. It is no error if the
// socket is gone.
func Destroy(s Socket) error {
	r := &diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, Device: s.Device, Cookie: [2]uint32{uint32(s.Cookie), uint32(s.Cookie >> 32)}}
	if s.Local.Addr().Is4() {
		r.Family = unix.AF_INET
	}
	if s.UDP {
		r.Protocol = unix.IPPROTO_UDP
	}
	binary.BigEndian.PutUint16(r.LocalPort[:], s.Local.Port())
	binary.BigEndian.PutUint16(r.RemotePort[:], s.Remote.Port())
	copy(r.Local[:], s.Local.Addr().AsSlice())
	copy(r.Remote[:], s.Remote.Addr().AsSlice())
	request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	request.AddData(r)
	if _, err := request.Execute(unix.NETLINK_SOCK_DIAG, 0); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
		return fmt.Errorf("destroy the socket to %s (this needs CONFIG_INET_DIAG_DESTROY): %w", s.Remote, err)
	}
	return nil
}
