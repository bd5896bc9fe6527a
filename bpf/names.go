package bpf

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"unsafe"
)

// NameSource is where in a stream a name stood.
type NameSource uint8

// The sources. There is none if the stream was settled before any name began.
const (
	ServerName  = NameSource(netSourceSOURCE_TLS)
	HostField   = NameSource(netSourceSOURCE_HOST)
	ProxyTarget = NameSource(netSourceSOURCE_PROXY)
)

// NameFault is why a stream was refused, if not for the name that it gave.
type NameFault uint8

// The faults.
const (
	NameMissing    = NameFault(netNameVerdictNAME_MISSING)
	NameUnreadable = NameFault(netNameVerdictNAME_UNREADABLE)
	BadTarget      = NameFault(netNameVerdictNAME_BAD_TARGET)
)

// Stream returns the rest of a Name event: the port that the name was judged on, and so on.
func (e Event) Stream() (port uint16, source NameSource, fault NameFault) {
	return uint16(e.detail), NameSource(e.detail >> 16), NameFault(e.detail >> 24)
}

// StreamName returns the name in a Name event. It is empty if the stream will give none.
func (e Event) StreamName() string {
	name, _, _ := strings.Cut(e.Data, "\x00")
	return name
}

// Socket returns what pairs a Connect event with the Name events of its stream, or 0 if there are none.
func (e Event) Socket() uint64 {
	const cookieSize = 8
	_, cookie, _ := strings.Cut(e.Data, "\x00")
	if len(cookie) != cookieSize {
		return 0
	}
	return binary.NativeEndian.Uint64([]byte(cookie))
}

// Doomed returns the TCP socket of a Destroy event.
func (e Event) Doomed() (local, remote netip.AddrPort, device uint32, cookie uint64) {
	var s netDoomedSocket
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&s)), unsafe.Sizeof(s)), e.Data)
	return netip.AddrPortFrom(s.Local.addr(), s.LocalPort), netip.AddrPortFrom(s.Remote.addr(), s.RemotePort), s.Device, s.Cookie
}
