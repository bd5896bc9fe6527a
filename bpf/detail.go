package bpf

import (
	"encoding/binary"
	"net/netip"
	"strings"

	"github.com/agentd/agentd/bpf/obj"
)

// This file reads the parts of an Event whose meaning depends on its type.

// Receiver is who would get a connection.
type Receiver = obj.NetReceiver

// The receivers that matter to an event. Any other is judged by the policy alone.
const (
	// NoListener is a port of this host on which nothing listens.
	NoListener = obj.NetReceiverRECEIVER_NONE
	OwnServer  = obj.NetReceiverRECEIVER_OWN
	// ForeignProxy is the proxy for another sandbox's credentials.
	ForeignProxy = obj.NetReceiverRECEIVER_FOREIGN_PROXY
)

// Receiver is for a Connect event.
func (e Event) Receiver() Receiver { return Receiver(e.detail) }

// Rights returns the access rights of a Landlock event.
func (e Event) Rights() uint64 { return uint64(e.detail) }

// IsExec reports whether an Open event was an exec.
func (e Event) IsExec() bool { return e.detail != 0 }

// Other returns the process that an Inspect or a Signal event was aimed at.
func (e Event) Other() int { return int(e.detail) }

// Access is what an Inspect event kept a process from doing to another.
type Access uint16

// These are enum access in c/lsm/peers.h.
const (
	Look     Access = iota // reading what /proc tells of a process, or its memory
	Trace                  // attaching to it with ptrace
	Limit                  // setting one of its resource limits
	Schedule               // changing its priority, or where it may run
)

// Access is for an Inspect event.
func (e Event) Access() Access { return Access(e.Peer.Port()) }

// KillCause is why a process was killed at the end of an exec.
type KillCause = obj.ExecKillCause

// The causes.
const (
	// KillRefused says that the policy refuses a file that the kernel had loaded.
	KillRefused = obj.ExecKillCauseKILL_REFUSED
	// KillUnjudged says that no verdict could be reached.
	KillUnjudged = obj.ExecKillCauseKILL_UNJUDGED
)

// Killed is for a File event. It is 0 if the process lives on.
func (e Event) Killed() KillCause { return KillCause(e.detail) }

// NameSource is where in a stream a name stood.
type NameSource = obj.NetSource

// The sources. There is none if the verdict came before any name began.
const (
	ServerName  = obj.NetSourceSOURCE_TLS
	HostField   = obj.NetSourceSOURCE_HOST
	ProxyTarget = obj.NetSourceSOURCE_PROXY
)

// NameFault is why a stream was refused, if not for the name that it gave.
type NameFault = obj.NetNameVerdict

// The faults.
const (
	NameMissing    = obj.NetNameVerdictNAME_MISSING
	NameUnreadable = obj.NetNameVerdictNAME_UNREADABLE
	BadTarget      = obj.NetNameVerdictNAME_BAD_TARGET
)

// Stream is for a Name event. The port is the one that the name was judged on.
func (e Event) Stream() (port uint16, source NameSource, fault NameFault) {
	return uint16(e.detail), NameSource(e.detail >> 16), NameFault(e.detail >> 24)
}

// StreamName returns the name in a Name event. It is empty if the stream will give none.
func (e Event) StreamName() string {
	name, _, _ := strings.Cut(e.Data, "\x00")
	return name
}

// Socket returns the cookie that pairs a Connect event with the Name events of its stream, or 0 if there are none.
func (e Event) Socket() uint64 {
	const cookieSize = 8
	_, cookie, _ := strings.Cut(e.Data, "\x00")
	if len(cookie) != cookieSize {
		return 0
	}
	return binary.NativeEndian.Uint64([]byte(cookie))
}

// SocketToDestroy returns the TCP socket of a Destroy event.
func (e Event) SocketToDestroy() (local, remote netip.AddrPort, device uint32, cookie uint64) {
	var s obj.NetDoomedSocket
	_, _ = binary.Decode([]byte(e.Data), binary.NativeEndian, &s) // the program sends it whole
	return fromEndpoint(s.Local, s.LocalPort), fromEndpoint(s.Remote, s.RemotePort), s.Device, s.Cookie
}
