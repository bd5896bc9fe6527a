// Package sockdiag speaks sock_diag, by which the kernel describes sockets.
//
// Libraries for it list all sockets to find one, which is slow, and can skip it while others come and go. Nor does it
// use mdlayher/netlink: the broker and the proxy ask at each connection, and that takes four times the CPU time.
package sockdiag

import (
	"encoding/binary"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

var errNoSocket = errors.New("the kernel knows no such socket")

// ask sends a request about one socket, and returns the answer.
func ask[R unixRequest | InetRequest](request R) ([]byte, error) {
	header := unix.NlMsghdr{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	header.Len = uint32(unix.SizeofNlMsghdr + binary.Size(request))
	message, _ := binary.Append(nil, binary.NativeEndian, header) // both have a fixed size
	message, _ = binary.Append(message, binary.NativeEndian, request)

	const kind = unix.SOCK_DGRAM | unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	fd, err := unix.Socket(unix.AF_NETLINK, kind, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, message); err != nil {
		return nil, err
	}
	buffer := make([]byte, 1024)
	n, err := unix.Read(fd, buffer) // the kernel has answered by the time that the write returns
	if err != nil {
		return nil, err
	}
	answers, err := syscall.ParseNetlinkMessage(buffer[:n])
	if err != nil || len(answers) != 1 || answers[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return nil, errNoSocket
	}
	return answers[0].Data, nil
}

// attribute returns the value of one among the attributes that end an answer, or nil.
func attribute(rest []byte, kind uint16) []byte {
	for len(rest) >= unix.SizeofRtAttr {
		size := int(binary.NativeEndian.Uint16(rest))
		if size < unix.SizeofRtAttr || size > len(rest) {
			break
		}
		if binary.NativeEndian.Uint16(rest[2:]) == kind {
			return rest[unix.SizeofRtAttr:size]
		}
		rest = rest[min((size+3)&^3, len(rest)):]
	}
	return nil
}
