package bpf

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/agentd/agentd/bpf/obj"
)

// EventType says what an [Event] reports, and which of its fields are set.
type EventType = obj.NetEventType

// The types of event.
const (
	// Connect is a TCP connection, or UDP sent, to Peer. See [Event.Receiver].
	Connect = obj.NetEventTypeEVENT_CONNECT
	// Accept is a refused connection from Peer's address to the sandbox's port, given as Peer's.
	Accept = obj.NetEventTypeEVENT_ACCEPT
	// Exec is a program started: Exe, with the NUL-separated arguments in Data.
	Exec = obj.NetEventTypeEVENT_EXEC
	// Landlock is a refusal of [Event.Rights] on Path.
	Landlock = obj.NetEventTypeEVENT_LANDLOCK
	// Open is an open, or an exec if [Event.IsExec], of Data, relative to Path, that failed with EACCES.
	Open = obj.NetEventTypeEVENT_OPEN
	// Inspect is a refusal to let the process look into [Event.Other].
	Inspect = obj.NetEventTypeEVENT_INSPECT
	// Abstract is a verdict on the abstract socket named Data.
	Abstract = obj.NetEventTypeEVENT_ABSTRACT
	// File is the lsm engine's verdict on Op for Path, a file of type Mode. A new name is in Data.
	File = obj.NetEventTypeEVENT_FILE
	// Signal is a refusal to send [Event.Other] the signal whose number is Peer's port.
	Signal = obj.NetEventTypeEVENT_SIGNAL
	// Name is the verdict on the name, in Data, that a stream to Peer gave. See [Event.Stream].
	Name = obj.NetEventTypeEVENT_NAME
	// Destroy asks for a refused connection to be reset. See [Event.SocketToDestroy].
	Destroy = obj.NetEventTypeEVENT_DESTROY
)

// FileOp is what was done to a file. It is 0 in events that are not the lsm engine's.
type FileOp = obj.NetFileOp

// The operations.
const (
	OpRead       = obj.NetFileOpFILE_READ
	OpWrite      = obj.NetFileOpFILE_WRITE
	OpExec       = obj.NetFileOpFILE_EXEC
	OpTruncate   = obj.NetFileOpFILE_TRUNCATE
	OpCreate     = obj.NetFileOpFILE_CREATE
	OpDelete     = obj.NetFileOpFILE_DELETE
	OpRename     = obj.NetFileOpFILE_RENAME
	OpLink       = obj.NetFileOpFILE_LINK
	OpMode       = obj.NetFileOpFILE_MODE
	OpOwner      = obj.NetFileOpFILE_OWNER
	OpTimes      = obj.NetFileOpFILE_TIMES
	OpXattr      = obj.NetFileOpFILE_XATTR
	OpAttributes = obj.NetFileOpFILE_ATTRIBUTES
	OpConnect    = obj.NetFileOpFILE_CONNECT
	OpSend       = obj.NetFileOpFILE_SEND
)

// Guard is why the lsm engine refused something, if not by a rule of the policy.
type Guard = obj.NetGuard

// The guards.
const (
	GuardUnreachable = obj.NetGuardGUARD_UNREACHABLE
	GuardSetuid      = obj.NetGuardGUARD_SETUID
	GuardDevice      = obj.NetGuardGUARD_DEVICE
	GuardOutsider    = obj.NetGuardGUARD_OUTSIDER
)

// Event is something that the kernel did for a sandbox.
type Event struct {
	Type           EventType
	Time           time.Time
	Cgroup         uint64
	PID, PPID, UID uint32
	Exe            string
	Allowed        bool
	// Path starts with "…" if it was too long to report whole, which PathCut says.
	Path    string
	PathCut bool
	Data    string
	DataCut bool
	Peer    netip.AddrPort
	UDP     bool
	Op      FileOp
	Mode    uint16
	Guard   Guard
	Quiet   bool

	detail uint32
}

// decode reads a struct event of c/common/event.h, and the text after it.
func decode(sample []byte, boot time.Time) Event {
	raw := (*obj.NetEvent)(unsafe.Pointer(&sample[0]))
	text := string(sample[unsafe.Sizeof(*raw):])
	exe, text := text[:raw.ExeSize], text[raw.ExeSize:]
	path, data := text[:raw.PathSize], text[raw.PathSize:]
	e := Event{
		Type: raw.Type, Time: boot.Add(time.Duration(raw.Time)), Cgroup: raw.Sandbox,
		PID: raw.Pid, PPID: raw.Ppid, UID: raw.Uid, Exe: joinPath(exe), Allowed: raw.Allowed,
		Path: joinPath(path), PathCut: raw.PathCut, Data: data, DataCut: raw.DataCut, detail: raw.Detail,
		Peer: fromEndpoint(raw.Address, raw.Port), UDP: raw.Udp,
		Op: raw.Op, Mode: raw.Mode, Guard: raw.Guard, Quiet: raw.Quiet,
	}
	if e.Type == File && data != "" {
		e.Data = joinPath(data)
	}
	if raw.PathCut {
		e.Path = "…" + e.Path
	}
	return e
}

// joinPath takes the components of a path, last first and each ended by a NUL.
func joinPath(reversed string) string {
	if reversed == "" {
		return "/"
	}
	components := strings.Split(reversed, "\x00")
	slices.Reverse(components)
	return strings.Join(components, "/")
}

// The rest of this file reads the parts of an Event whose meaning depends on its type.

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
