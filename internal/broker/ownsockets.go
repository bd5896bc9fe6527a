package broker

import (
	"encoding/binary"
	"maps"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const maxOwnSockets = 4096

type fileID struct{ device, inode uint64 }

// socketID is how sock_diag finds one socket. The cookie is never reused.
type socketID struct {
	inode  uint32
	cookie uint64
}

// abstractName includes the type of socket, since each type has names of its own.
type abstractName struct {
	name string
	kind int
}

func nameFor(socket int, name string) abstractName {
	kind, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TYPE) // it fails for no socket
	return abstractName{name, kind}
}

// ownSockets remembers the Unix sockets that the sandbox has bound. One that it cannot remember is
// treated as an outsider's.
type ownSockets struct {
	mu sync.Mutex
	// A socket's file is never bound again. Each is held open, or its number could be reused.
	files map[fileID]int
	// An abstract name is the sandbox's for as long as the socket that took it lives.
	names   map[abstractName]socketID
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
	if s.prune(); len(s.files)+len(s.names) >= maxOwnSockets {
		return
	}
	var raw [unix.SizeofSockaddrUnix]byte
	size := uint32(len(raw))
	if failure(unix.Syscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)))) == nil {
		cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
		if name, abstract := address(raw[:min(int(size), len(raw))]).unixName(); abstract && err == nil {
			s.names[nameFor(fd, name)] = socketID{uint32(stat.Ino), cookie}
		}
	} else if _, known := s.files[fileID{stat.Dev, stat.Ino}]; !known {
		if held, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			s.files[fileID{stat.Dev, stat.Ino}] = held
		}
	}
}

// prune forgets the sockets that are gone, each time the table has doubled.
func (s *ownSockets) prune() {
	if s.files == nil {
		s.files, s.names = map[fileID]int{}, map[abstractName]socketID{}
	}
	if len(s.files)+len(s.names) < s.pruneAt {
		return
	}
	maps.DeleteFunc(s.names, func(_ abstractName, id socketID) bool { return !id.alive() })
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
	return ok && id.alive()
}

// alive asks the kernel about this one socket. Holding a copy instead would keep its name taken.
func (id socketID) alive() bool {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	request := struct { // with struct unix_diag_req
		unix.NlMsghdr
		family              uint8
		_                   [3]uint8
		states, inode, show uint32
		cookie              [2]uint32
	}{family: unix.AF_UNIX, inode: id.inode, cookie: [2]uint32{uint32(id.cookie), uint32(id.cookie >> 32)}}
	request.NlMsghdr = unix.NlMsghdr{Len: uint32(unsafe.Sizeof(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	var reply [256]byte
	if _, err := unix.Write(fd, memory(&request)); err != nil {
		return false
	}
	n, err := unix.Read(fd, reply[:])
	return err == nil && n >= unix.SizeofNlMsghdr && binary.NativeEndian.Uint16(reply[4:]) == unix.SOCK_DIAG_BY_FAMILY
}
