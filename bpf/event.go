package bpf

import (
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
	// Terminal is the verdict on Op for [Event.Terminal], which is not the sandbox's own.
	Terminal = obj.NetEventTypeEVENT_TERMINAL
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
	GuardNotPublic   = obj.NetGuardGUARD_NOT_PUBLIC
	GuardOutsider    = obj.NetGuardGUARD_OUTSIDER
	GuardUnjudged    = obj.NetGuardGUARD_UNJUDGED
	GuardOtherName   = obj.NetGuardGUARD_OTHER_NAME
	GuardTerminal    = obj.NetGuardGUARD_TERMINAL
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
