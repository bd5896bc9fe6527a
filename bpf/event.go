package bpf

import (
	"net/netip"
	"strings"
	"time"
	"unsafe"
)

// EventType says what an [Event] reports, and which of its fields are set.
type EventType uint32

// The types of event.
const (
	// Connect is a TCP connection, or UDP sent, to Peer. See [Event.Receiver].
	Connect = EventType(netEventTypeEVENT_CONNECT)
	// Accept is a refused connection from Peer's address to the sandbox's port, given as Peer's.
	Accept = EventType(netEventTypeEVENT_ACCEPT)
	// Exec is a program started: Exe, with the NUL-separated arguments in Data.
	Exec = EventType(netEventTypeEVENT_EXEC)
	// Landlock is a refusal of [Event.Rights] on Path.
	Landlock = EventType(netEventTypeEVENT_LANDLOCK)
	// Open is an open, or an exec if [Event.IsExec], of Data, relative to Path, that failed with EACCES.
	Open = EventType(netEventTypeEVENT_OPEN)
	// Inspect is a refusal to let the process look into [Event.Other].
	Inspect = EventType(netEventTypeEVENT_INSPECT)
	// Abstract is a verdict on the abstract socket named Data.
	Abstract = EventType(netEventTypeEVENT_ABSTRACT)
	// File is the lsm engine's verdict on Op for Path, a file of type Mode. A new name is in Data.
	File = EventType(netEventTypeEVENT_FILE)
	// Signal is a refusal to send [Event.Other] the signal whose number is Peer's port.
	Signal = EventType(netEventTypeEVENT_SIGNAL)
	// Name is the verdict on the name, in Data, that a stream to Peer gave. See [Event.Stream].
	Name = EventType(netEventTypeEVENT_NAME)
	// Destroy asks for a refused connection to be reset. See [Event.Doomed].
	Destroy = EventType(netEventTypeEVENT_DESTROY)
)

// FileOp is what was done to a file. It is 0 in events that are not the lsm engine's.
type FileOp uint8

// The operations.
const (
	OpRead       = FileOp(netFileOpFILE_READ)
	OpWrite      = FileOp(netFileOpFILE_WRITE)
	OpExec       = FileOp(netFileOpFILE_EXEC)
	OpTruncate   = FileOp(netFileOpFILE_TRUNCATE)
	OpCreate     = FileOp(netFileOpFILE_CREATE)
	OpDelete     = FileOp(netFileOpFILE_DELETE)
	OpRename     = FileOp(netFileOpFILE_RENAME)
	OpLink       = FileOp(netFileOpFILE_LINK)
	OpMode       = FileOp(netFileOpFILE_MODE)
	OpOwner      = FileOp(netFileOpFILE_OWNER)
	OpTimes      = FileOp(netFileOpFILE_TIMES)
	OpXattr      = FileOp(netFileOpFILE_XATTR)
	OpAttributes = FileOp(netFileOpFILE_ATTRIBUTES)
	OpConnect    = FileOp(netFileOpFILE_CONNECT)
	OpSend       = FileOp(netFileOpFILE_SEND)
)

// Guard is why the lsm engine refused something, if not by a rule of the policy.
type Guard uint8

// The guards.
const (
	GuardUnreachable = Guard(netGuardGUARD_UNREACHABLE)
	GuardSetuid      = Guard(netGuardGUARD_SETUID)
	GuardDevice      = Guard(netGuardGUARD_DEVICE)
	GuardOutsider    = Guard(netGuardGUARD_OUTSIDER)
)

// Event is something that the kernel did for a sandbox.
type Event struct {
	Type           EventType
	Time           time.Time
	Cgroup         uint64
	PID, PPID, UID uint32
	Exe            string
	Allowed        bool
	// Path starts with "…" if it was too long to report whole.
	Path    string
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

// Receiver is who would get a connection.
type Receiver uint32

// The receivers that matter to an event. Any other is judged by the policy alone.
const (
	// NoListener is a port of this host on which nothing listens.
	NoListener = Receiver(netReceiverRECEIVER_NONE)
	OwnServer  = Receiver(netReceiverRECEIVER_OWN)
	// ForeignProxy is the proxy for another sandbox's credentials.
	ForeignProxy = Receiver(netReceiverRECEIVER_FOREIGN_PROXY)
)

// Receiver is for a Connect event.
func (e Event) Receiver() Receiver { return Receiver(e.detail) }

// Rights returns the access rights of a Landlock event.
func (e Event) Rights() uint64 { return uint64(e.detail) }

// IsExec reports whether an Open event was an exec.
func (e Event) IsExec() bool { return e.detail != 0 }

// Other returns the process that an Inspect or a Signal event was aimed at.
func (e Event) Other() int { return int(e.detail) }

func decode(sample []byte, boot time.Time) Event {
	raw := (*netEvent)(unsafe.Pointer(&sample[0]))
	text := string(sample[unsafe.Sizeof(*raw):])
	exe, path, data := text[:raw.ExeSize], text[raw.ExeSize:][:raw.PathSize], text[raw.ExeSize+raw.PathSize:]
	e := Event{
		Type: EventType(raw.Type), Time: boot.Add(time.Duration(raw.Time)), Cgroup: raw.Sandbox,
		PID: raw.Pid, PPID: raw.Ppid, UID: raw.Uid, Exe: joinPath(exe), Allowed: raw.Allowed,
		Path: joinPath(path), Data: data, DataCut: raw.DataCut, detail: raw.Detail,
		Peer: netip.AddrPortFrom(raw.Address.addr(), raw.Port), UDP: raw.Udp,
		Op: FileOp(raw.Op), Mode: raw.Mode, Guard: Guard(raw.Guard), Quiet: raw.Quiet,
	}
	if e.Type == File && data != "" {
		e.Data = joinPath(data)
	}
	if raw.PathCut {
		e.Path = "…" + e.Path
	}
	return e
}

func joinPath(reversed string) string {
	if reversed == "" {
		return "/"
	}
	var path strings.Builder
	path.Grow(len(reversed))
	for {
		i := strings.LastIndexByte(reversed, 0)
		if path.WriteString(reversed[i+1:]); i < 0 {
			return path.String()
		}
		path.WriteByte('/')
		reversed = reversed[:i]
	}
}
