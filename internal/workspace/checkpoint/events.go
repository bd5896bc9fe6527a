package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
)

// group is a fanotify group with a mark on each folder. Unlike inotify it says which process made a change, and unlike
// a mark on the whole file system it costs the host's other work nothing.
type group struct {
	fd     int
	buffer []byte

	mu sync.Mutex
	// folders has the path of each by its handle.
	folders map[handle]string
	// unwatched is why the first folder could not be marked.
	unwatched error
}

type handle struct {
	kind  int32
	bytes string
}

const watched = unix.FAN_CREATE | unix.FAN_DELETE | unix.FAN_RENAME | unix.FAN_MODIFY | unix.FAN_CLOSE_WRITE |
	unix.FAN_ATTRIB | unix.FAN_ONDIR | unix.FAN_EVENT_ON_CHILD

// newGroup needs CAP_SYS_ADMIN, and nothing else here does. If it fails, no folder can be marked.
func newGroup() *group {
	const flags = unix.FAN_CLASS_NOTIF | unix.FAN_CLOEXEC | unix.FAN_NONBLOCK | unix.FAN_REPORT_DFID_NAME |
		unix.FAN_UNLIMITED_QUEUE | unix.FAN_UNLIMITED_MARKS
	fd, err := unix.FanotifyInit(flags, unix.O_RDONLY)
	return &group{fd: fd, buffer: make([]byte, 256<<10), folders: map[handle]string{}, unwatched: err}
}

func (g *group) mark(folder *os.File) {
	fd := int(folder.Fd())
	h, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH|unix.AT_HANDLE_FID)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.5
		h, _, err = unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
	}
	if err == nil {
		err = unix.FanotifyMark(g.fd, unix.FAN_MARK_ADD, watched, fd, "")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case err == nil:
		g.folders[handle{h.Type(), string(h.Bytes())}] = folder.Name()
	case g.unwatched == nil:
		g.unwatched = err
	}
}

// move follows the folders at and beneath a path to another, or forgets them if that is "".
func (g *group) move(from, to string) {
	for h, folder := range g.folders {
		switch {
		case !glob.Within(folder, from):
		case to == "":
			delete(g.folders, h)
		default:
			g.folders[h] = to + folder[len(from):]
		}
	}
}

// event is one change, or several by one process to one name.
type event struct {
	mask uint64
	pid  int
	// name is the path, and for a rename the new one. Either is "" if it lies in no marked folder.
	name, from string
}

func (e event) has(mask uint64) bool { return e.mask&mask != 0 }

// read calls each with the events that are waiting, and reports whether there were any.
func (g *group) read(each func(event)) bool {
	size, _ := unix.Read(g.fd, g.buffer) // it fails if there are none
	order := binary.NativeEndian
	for rest := g.buffer[:max(size, 0)]; len(rest) > 0; rest = rest[order.Uint32(rest):] {
		// This is struct fanotify_event_metadata, and then each struct fanotify_event_info_fid.
		e := event{mask: order.Uint64(rest[8:]), pid: int(order.Uint32(rest[20:]))}
		infos := rest[order.Uint16(rest[6:]):order.Uint32(rest)]
		for info := infos; len(info) > 0; info = info[order.Uint16(info[2:]):] {
			if info[0] == unix.FAN_EVENT_INFO_TYPE_OLD_DFID_NAME {
				e.from = g.pathIn(info)
			} else {
				e.name = g.pathIn(info)
			}
		}
		each(e)
	}
	return size > 0
}

func (g *group) pathIn(info []byte) string {
	const handleAt = 12 // after the header and the file system's id
	order := binary.NativeEndian
	fileHandle := info[handleAt:order.Uint16(info[2:])]
	end := 8 + order.Uint32(fileHandle)
	folder, known := g.folders[handle{int32(order.Uint32(fileHandle[4:])), string(fileHandle[8:end])}]
	if !known {
		return ""
	}
	name, _, _ := bytes.Cut(fileHandle[end:], []byte{0})
	return path.Join(folder, string(name))
}
