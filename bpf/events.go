package bpf

import (
	"errors"
	"math"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// EventType says what an [Event] reports, and which of its fields are set.
type EventType uint32

// The types of event.
const (
	// Connect is a TCP connection, or UDP sent, to Peer.
	Connect = EventType(netEventTypeEVENT_CONNECT)
	// Accept is a refused connection from Peer's address to the sandbox's port, given as Peer's.
	Accept = EventType(netEventTypeEVENT_ACCEPT)
	// Exec is a program started: Exe, with the NUL-separated arguments in Data.
	Exec = EventType(netEventTypeEVENT_EXEC)
	// Landlock is a refusal of the rights in Detail on Path.
	Landlock = EventType(netEventTypeEVENT_LANDLOCK)
	// Open is an open, or an exec if Detail is 1, of Data, relative to Path, that failed with EACCES.
	Open = EventType(netEventTypeEVENT_OPEN)
	// Inspect is a refusal to let the process look into process Detail.
	Inspect = EventType(netEventTypeEVENT_INSPECT)
	// Abstract is a verdict on the abstract socket named Data.
	Abstract = EventType(netEventTypeEVENT_ABSTRACT)
	// File is the lsm engine's verdict on Op for Path, a file of type Mode. A new name is in Data.
	File = EventType(netEventTypeEVENT_FILE)
	// Signal is a refusal to send process Detail the signal whose number is Peer's port.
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
	// Detail, for Connect, is 1 if Peer is on this host and nothing listens there, and 2 if it is the
	// sandbox's own server.
	Detail uint32
}

// Events reads the ring buffer.
type Events struct {
	k    *Kernel
	ring *ringbuf.Reader
	// asked is shared by the calls of Sync that the reader has not yet taken up.
	asked atomic.Pointer[chan struct{}]
	done  chan struct{}
}

// Follow calls handle for each event in turn, and lost with the number that did not fit.
func (k *Kernel) Follow(handle func(Event), lost func(count uint64)) (*Events, error) {
	ring, err := ringbuf.NewReader(k.maps.Events)
	if err != nil {
		return nil, err
	}
	e := &Events{k: k, ring: ring, done: make(chan struct{})}
	go e.read(handle, lost)
	return e, nil
}

func (e *Events) read(handle func(Event), lost func(uint64)) {
	defer close(e.done)
	var record ringbuf.Record
	var boot time.Time
	var pace pacer
	var synced *chan struct{}
	var owed int // the bytes to read before that is closed
	wasFull := true
	for {
		if synced == nil && e.asked.Load() != nil {
			synced, owed = e.asked.Swap(nil), math.MaxInt
			_ = e.ring.Flush() // so that the read does not wait; if the ring is closed, that fails too
		}
		err := e.ring.ReadInto(&record)
		flushed := errors.Is(err, ringbuf.ErrFlushed)
		if err != nil && !flushed {
			return
		}
		if !flushed {
			if boot.IsZero() {
				boot = bootTime()
			}
			if event := decode(record.RawSample, boot); event.Cgroup != probeSandbox {
				handle(event)
			}
			const header = 8 // which is also what a record is padded to
			owed = min(owed-header-(len(record.RawSample)+header-1)/header*header, record.Remaining)
			wasFull = wasFull || record.Remaining > e.ring.BufferSize()/2
		}
		answer := synced != nil && (flushed || owed <= 0)
		if answer || flushed || record.Remaining == 0 {
			if answer || wasFull {
				e.reportLost(lost)
			}
			boot, wasFull = time.Time{}, false // the clock may be set, so ask again after a pause
		}
		if answer {
			close(*synced)
			synced = nil
		} else if !flushed && record.Remaining == 0 {
			pace.caughtUp()
		}
	}
}

// pacer lets events gather in a flood. The kernel wakes a reader that has caught up for each one,
// which costs the sandbox and the daemon more than the event does.
type pacer struct {
	last   time.Time
	streak int
}

func (p *pacer) caughtUp() {
	const gap, flood, pause = time.Millisecond, 16, 4 * time.Millisecond
	if p.streak++; time.Since(p.last) > gap {
		p.streak = 0
	} else if p.streak >= flood {
		time.Sleep(pause)
	}
	p.last = time.Now()
}

func (e *Events) reportLost(lost func(uint64)) {
	const counted, reported = uint32(0), uint32(1)
	var now, before uint64
	counters := e.k.maps.Lost
	if counters.Lookup(counted, &now) == nil && counters.Lookup(reported, &before) == nil && now > before &&
		counters.Put(reported, now) == nil {
		lost(now - before)
	}
}

// Sync returns when everything that happened before the call has been handled. It does not wait for
// what comes after, which in a flood has no end.
func (e *Events) Sync() {
	var synced *chan struct{}
	for synced == nil {
		if synced = new(make(chan struct{})); !e.asked.CompareAndSwap(nil, synced) {
			synced = e.asked.Load()
		}
	}
	if e.ring.Flush() == nil {
		select {
		case <-*synced:
		case <-e.done:
		}
	}
}

// Close stops reading. Later events wait in the kernel for the next reader.
func (e *Events) Close() error {
	err := e.ring.Close()
	<-e.done
	return err
}

func bootTime() time.Time {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) // this clock always exists
	return time.Now().Add(-time.Duration(up.Nano()))
}

func decode(sample []byte, boot time.Time) Event {
	raw := (*netEvent)(unsafe.Pointer(&sample[0]))
	text := string(sample[unsafe.Sizeof(*raw):])
	exe, path, data := text[:raw.ExeSize], text[raw.ExeSize:][:raw.PathSize], text[raw.ExeSize+raw.PathSize:]
	e := Event{
		Type: EventType(raw.Type), Time: boot.Add(time.Duration(raw.Time)), Cgroup: raw.Sandbox,
		PID: raw.Pid, PPID: raw.Ppid, UID: raw.Uid, Exe: joinPath(exe), Allowed: raw.Allowed,
		Path: joinPath(path), Data: data, DataCut: raw.DataCut, Detail: raw.Detail,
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
