package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"unsafe"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/rawfd"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	logPacket = unix.NFNL_SUBSYS_ULOG << 8
	logConfig = logPacket | 1

	configCommand, commandBind = 1, 1
	configMode, modeCopy       = 2, 2

	packetMark, packetPayload = 2, 9
)

// Refusal is a packet that the table refused.
type Refusal struct {
	To  netip.AddrPort
	UDP bool
}

// refusals receives the packets that the table refuses. Datagrams meet the table before the BPF
// programs, so nothing else would tell of them.
type refusals struct {
	socket *netlink.Conn
	group  uint16

	// Table.reading guards these.
	buffer  []byte
	dropped uint32
}

// openRefusals takes the first free log group, far from the low numbers that people choose.
func openRefusals(seed uint64) (*refusals, error) {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	const copiedBytes = 128 // enough for the headers
	config, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: configCommand, Data: []byte{commandBind}},
		{Type: configMode, Data: []byte{0, 0, 0, copiedBytes, modeCopy, 0}},
	})
	if err := errors.Join(err, socket.SetReadBuffer(8<<20)); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	for try := range uint64(256) {
		group := 1<<15 | uint16(seed+try)
		header := binary.BigEndian.AppendUint16([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, group)
		_, err = socket.Execute(netlink.Message{
			Header: netlink.Header{Type: logConfig, Flags: netlink.Request | netlink.Acknowledge},
			Data:   append(header, config...),
		})
		if err == nil {
			return &refusals{socket: socket, group: group, buffer: make([]byte, 16<<10)}, nil
		}
		if !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EBUSY) {
			break
		}
	}
	return nil, errors.Join(fmt.Errorf("listen to nfnetlink_log: %w", err), socket.Close())
}

// read passes on the packets that are waiting, and returns how many were lost.
func (r *refusals) read(each func(mark uint32, _ Refusal)) (lost uint64) {
	drain(r.socket, r.buffer, func(m message) {
		if m.typ != logPacket {
			return
		}
		if refusal, ok := parsePacket(m.attributes[packetPayload]); ok && len(m.attributes[packetMark]) == 4 {
			each(binary.BigEndian.Uint32(m.attributes[packetMark]), refusal)
		} else {
			lost++
		}
	})
	before := r.dropped
	r.readDropped()
	return lost + uint64(r.dropped-before)
}

// readDropped asks how many packets the socket has had no room for. If that fails, the count stays.
func (r *refusals) readDropped() {
	_ = rawfd.Use(r.socket, func(fd int) error { // the socket is never closed
		var info [unix.SK_MEMINFO_VARS]uint32
		size := uint32(unsafe.Sizeof(info))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
		if errno == 0 {
			r.dropped = info[unix.SK_MEMINFO_DROPS]
		}
		return nil
	})
}

// parsePacket gives port 0 for a packet with IPv6 extension headers.
func parsePacket(p []byte) (r Refusal, ok bool) {
	var addr netip.Addr
	var protocol byte
	var transport int
	switch {
	case len(p) >= 20 && p[0]>>4 == 4:
		addr = netip.AddrFrom4([4]byte(p[16:]))
		protocol, transport = p[9], 4*int(p[0]&0xf)
	case len(p) >= 40 && p[0]>>4 == 6:
		addr = netip.AddrFrom16([16]byte(p[24:]))
		protocol, transport = p[6], 40
	default:
		return r, false
	}
	var port uint16
	r.UDP = protocol == unix.IPPROTO_UDP
	if (r.UDP || protocol == unix.IPPROTO_TCP) && len(p) >= transport+4 {
		port = binary.BigEndian.Uint16(p[transport+2:])
	}
	r.To = netip.AddrPortFrom(addr, port)
	return r, true
}
