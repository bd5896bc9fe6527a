package broker

import (
	"maps"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/sockdiag"
)

const maxOwnSockets = 4096

type fileID struct{ device, inode uint64 }

// abstractName includes the type of socket, since each type has names of its own.
type abstractName struct {
	name string
	kind int
}

func nameFor(socket int, name string) abstractName {
	kind, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TYPE) // it fails only for what is no socket
	return abstractName{name, kind}
}

// ownSockets remembers the Unix sockets that the sandbox has bound. One that it cannot remember is
// treated as an outsider's.
type ownSockets struct {
	mu sync.Mutex
	// A socket's file is never bound again. Each is held open, or its number could be reused.
	files map[fileID]int
	// An abstract name is the sandbox's for as long as the socket that took it lives.
	names   map[abstractName]sockdiag.UnixID
	pruneAt int
}

// add notes a socket's file, or a socket that has an abstract name.
func (s *ownSockets) add(fd int) {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune()
	if len(s.files)+len(s.names) >= maxOwnSockets {
		return
	}
	var raw [unix.SizeofSockaddrUnix]byte
	size := uint32(len(raw))
	_, _, errno := unix.Syscall(unix.SYS_GETSOCKNAME, uintptr(fd),
		uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)))
	if errno == 0 { // a socket, and not its file
		id, err := sockdiag.UnixOf(fd)
		if name, abstract := address(raw[:min(int(size), len(raw))]).unixName(); abstract && err == nil {
			s.names[nameFor(fd, name)] = id
		}
	} else if _, known := s.files[fileID{stat.Dev, stat.Ino}]; !known {
		if held, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			s.files[fileID{stat.Dev, stat.Ino}] = held
		}
	}
}

// prune forgets the sockets that are gone, each time the table has doubled.
func (s *ownSockets) prune() {
	if len(s.files)+len(s.names) < s.pruneAt {
		return
	}
	maps.DeleteFunc(s.names, func(_ abstractName, id sockdiag.UnixID) bool { return !alive(id) })
	maps.DeleteFunc(s.files, func(_ fileID, fd int) bool {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Nlink > 0 {
			return false
		}
		unix.Close(fd)
		return true
	})
	s.pruneAt = min(2*(len(s.files)+len(s.names))+16, maxOwnSockets)
}

func (s *ownSockets) hasFile(stat *unix.Stat_t) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.files[fileID{stat.Dev, stat.Ino}]
	return ok
}

func (s *ownSockets) hasName(name abstractName) bool {
	s.mu.Lock()
	id, ok := s.names[name]
	s.mu.Unlock()
	return ok && alive(id)
}

// alive asks the kernel. Holding a copy of the socket instead would keep its name taken.
func alive(id sockdiag.UnixID) bool {
	_, ok := id.Lookup()
	return ok
}
