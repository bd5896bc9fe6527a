package sockdiag

import (
	"encoding/binary"
	"runtime"

	"golang.org/x/sys/unix"
)

// unixRequest is struct unix_diag_req.
type unixRequest struct {
	Family              uint8
	_                   [3]uint8
	States, Inode, Show uint32
	Cookie              uint64
}

// UnixID is how the kernel finds a Unix socket. The cookie is never reused.
type UnixID struct {
	inode  uint32
	cookie uint64
}

// UnixOf returns the id of an open socket.
func UnixOf(fd int) (UnixID, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return UnixID{}, err
	}
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	return UnixID{uint32(stat.Ino), cookie}, err
}

// Lookup reports whether the socket still exists, and the inode of its peer, or 0.
func (id UnixID) Lookup() (peer uint32, alive bool) {
	const showPeer, peerAttribute, answerSize = 4, 2, 16 // of struct unix_diag_msg
	answer, err := ask(unixRequest{Family: unix.AF_UNIX, Inode: id.inode, Show: showPeer, Cookie: id.cookie})
	if err != nil || len(answer) < answerSize {
		return 0, false
	}
	if value := attribute(answer[answerSize:], peerAttribute); len(value) == 4 {
		peer = binary.NativeEndian.Uint32(value)
	}
	return peer, true
}

// PeerOf returns the inode of the other end of an accepted connection, or 0. Both ends belong to the client's network
// namespace, and only there does the kernel tell.
func PeerOf(conn int) uint32 {
	id, err := UnixOf(conn)
	if err != nil {
		return 0
	}
	if peer, found := id.Lookup(); found {
		return peer
	}
	network, err := unix.IoctlRetInt(conn, unix.SIOCGSKNS)
	if err != nil {
		return 0
	}
	defer unix.Close(network)
	answer := make(chan uint32)
	go func() {
		runtime.LockOSThread() // so that the thread ends with this goroutine
		var peer uint32
		if unix.Setns(network, unix.CLONE_NEWNET) == nil {
			peer, _ = id.Lookup()
		}
		answer <- peer
	}()
	return <-answer
}
