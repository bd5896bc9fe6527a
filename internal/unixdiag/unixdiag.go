// Package unixdiag asks the kernel about one Unix socket. Libraries list them all, which is slow,
// and can skip one while others come and go.
package unixdiag

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// ID is how the kernel finds a socket. The cookie is never reused.
type ID struct {
	inode  uint32
	cookie uint64
}

// Of returns the ID of an open socket.
func Of(fd int) (ID, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return ID{}, err
	}
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	return ID{uint32(stat.Ino), cookie}, err
}

// Lookup reports whether the socket still exists, and the inode of its peer, or 0.
func (id ID) Lookup() (peer uint32, alive bool) {
	const showPeer, peerAttribute = 4, 2
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	request := struct { // with struct unix_diag_req
		Header              unix.NlMsghdr
		Family              uint8
		_                   [3]uint8
		States, Inode, Show uint32
		Cookie              uint64
	}{Family: unix.AF_UNIX, Inode: id.inode, Show: showPeer, Cookie: id.cookie}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	var reply struct { // with struct unix_diag_msg, and its first attribute
		Header    unix.NlMsghdr
		_         [16]uint8
		Attribute unix.RtAttr
		Value     uint32
	}
	buf := make([]byte, 256)
	size, _ := binary.Encode(buf, binary.NativeEndian, request) // it fits
	if _, err = unix.Write(fd, buf[:size]); err == nil {
		_, err = unix.Read(fd, buf)
	}
	if _, short := binary.Decode(buf, binary.NativeEndian, &reply); err != nil || short != nil || reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return 0, false
	}
	if reply.Attribute.Type == peerAttribute {
		peer = reply.Value
	}
	return peer, true
}
