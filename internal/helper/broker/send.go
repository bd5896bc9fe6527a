package broker

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// A datagram socket can name a destination with each message, and the filter can see neither the
// socket's family nor, for sendmsg, whether there is a name.

const (
	maxMessage = 4 << 20   // beyond any socket's buffer by default
	sendChunk  = 256 << 10 // of a stream, at a time
	maxControl = 64 << 10
	maxVectors = 1024 // UIO_MAXIOV
)

// span is a struct iovec in the caller's memory.
type span struct{ at, size uint64 }

// header is a struct msghdr there.
type header struct{ name, nameSize, vectors, count, control, controlSize, _ uint64 }

// outgoing is a message whose data is still in the caller's memory.
type outgoing struct {
	socket  int
	to      address
	data    []span
	control []byte
}

func (m *outgoing) size() (size uint64) {
	for _, s := range m.data {
		size += s.size
	}
	return size
}

func (c *call) sendto() (int, error) {
	return c.send(c.int(3), func(f *fetcher, m *outgoing) {
		m.to, m.data = f.address(c.Args[4], c.Args[5]), []span{{c.Args[1], c.Args[2]}}
	})
}

func (c *call) sendmsg() (int, error) {
	return c.send(c.int(2), func(f *fetcher, m *outgoing) { m.fetch(f, c.Args[1]) })
}

// sendmmsg gives an error only for the first message, as the kernel does.
func (c *call) sendmmsg() (int, error) {
	const headerSize = uint64(unsafe.Sizeof(header{}))
	const stride = headerSize + 8 // struct mmsghdr ends with the size that was sent
	count := min(int(uint32(c.Args[2])), maxVectors)
	if count == 0 {
		return 0, errContinue
	}
	for i := range count {
		at := c.Args[1] + uint64(i)*stride
		var whole uint64
		sent, err := c.send(c.int(3), func(f *fetcher, m *outgoing) {
			m.fetch(f, at)
			whole = m.size()
		})
		if err == nil {
			size := uint32(sent)
			err = c.fetch(func(f *fetcher) { f.write(at+headerSize, memory(&size)) })
		}
		switch {
		case err != nil && i == 0:
			return 0, err
		case err != nil:
			return i, nil
		case uint64(sent) < whole:
			return i + 1, nil
		}
	}
	return count, nil
}

func (m *outgoing) fetch(f *fetcher, at uint64) {
	var h header
	f.read(at, memory(&h))
	if h.name != 0 {
		m.to = f.address(h.name, min(uint64(uint32(h.nameSize)), maxAddress))
	}
	const size = uint64(unsafe.Sizeof(span{}))
	vectors := f.bytes(h.vectors, min(h.count, maxVectors+1)*size, maxVectors*size, unix.EMSGSIZE)
	for ; len(vectors) > 0; vectors = vectors[size:] {
		m.data = append(m.data, span{binary.NativeEndian.Uint64(vectors), binary.NativeEndian.Uint64(vectors[8:])})
	}
	m.control = f.bytes(h.control, h.controlSize, maxControl, unix.ENOBUFS)
}

func (c *call) send(flags int, fetchArgs func(*fetcher, *outgoing)) (int, error) {
	var m outgoing
	if err := c.fetch(func(f *fetcher) {
		f.caller()
		m.socket = f.file(c.int(0))
		fetchArgs(f, &m)
	}); err != nil {
		return 0, err
	}
	family, err := unix.GetsockoptInt(m.socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	if err != nil {
		return 0, err
	}
	kind, err := unix.GetsockoptInt(m.socket, unix.SOL_SOCKET, unix.SO_TYPE)
	switch {
	case err != nil:
	case family == unix.AF_UNIX && kind == unix.SOCK_DGRAM && len(m.to) > 0:
		m.to, err = c.destination(audit.OpSend, m.socket, m.to)
	case c.domain.HoldsSockets() && (flags&unix.MSG_DONTWAIT != 0 || c.mayWaitInKernel(m.socket)):
		err = errContinue
	}
	if err == nil && flags&unix.MSG_ZEROCOPY != 0 {
		err = unix.ENOBUFS // the copy is gone after the call; this is how the kernel says "copy instead"
	}
	if err == nil && len(m.control) > 0 {
		err = c.translate(m.control)
	}
	if err != nil {
		return 0, err
	}
	sent, err := c.transmit(&m, flags, kind == unix.SOCK_STREAM)
	if errors.Is(err, unix.EPIPE) && kind == unix.SOCK_STREAM && flags&unix.MSG_NOSIGNAL == 0 {
		_ = unix.Tgkill(c.task.pid, int(c.Thread), unix.SIGPIPE)
	}
	return sent, err
}

// translate rewrites control messages for the broker to send: copies of the caller's descriptors in place of their
// numbers, and credentials that the broker may claim. It must find every header that the kernel
// will, or the caller could have the broker's own descriptors sent.
func (c *call) translate(control []byte) error {
	return c.fetch(func(f *fetcher) {
		for rest := control; len(rest) >= unix.SizeofCmsghdr; {
			h := (*unix.Cmsghdr)(unsafe.Pointer(&rest[0]))
			if h.Len < unix.SizeofCmsghdr || h.Len > uint64(len(rest)) {
				f.err = unix.EINVAL
				return
			}
			for data := rest[unix.SizeofCmsghdr:h.Len]; h.Level == unix.SOL_SOCKET && len(data) >= 4; data = data[4:] {
				if h.Type == unix.SCM_CREDENTIALS {
					f.fail(c.translateCredentials(data))
				}
				if h.Type != unix.SCM_RIGHTS {
					break
				}
				number := int32(binary.NativeEndian.Uint32(data))
				binary.NativeEndian.PutUint32(data, uint32(f.file(int(number))))
			}
			rest = rest[min(unix.CmsgSpace(int(h.Len)-unix.SizeofCmsghdr), len(rest)):]
		}
	})
}

// transmit copies and sends the data: a stream in pieces, anything else whole.
func (c *call) transmit(m *outgoing, flags int, stream bool) (sent int, err error) {
	limit := uint64(maxMessage)
	if stream {
		limit = sendChunk
	}
	for {
		var buf []byte
		err := c.fetch(func(f *fetcher) {
			for len(m.data) > 0 && (uint64(len(buf)) < limit || m.data[0].size == 0) {
				s := &m.data[0]
				size := min(s.size, limit-uint64(len(buf)))
				buf = append(buf, f.bytes(s.at, size, limit, 0)...)
				s.at, s.size = s.at+size, s.size-size
				if s.size == 0 {
					m.data = m.data[1:]
				}
			}
		})
		if err == nil && !stream && len(m.data) > 0 {
			err = unix.EMSGSIZE
		}
		n := 0
		if err == nil {
			n, err = m.write(buf, flags|unix.MSG_NOSIGNAL)
		}
		sent += n
		if err != nil && sent == 0 {
			return 0, err
		}
		if err != nil || n < len(buf) || len(m.data) == 0 {
			return sent, nil
		}
		m.to, m.control = nil, nil
		flags &^= unix.MSG_FASTOPEN
	}
}

func (m *outgoing) write(data []byte, flags int) (int, error) {
	vector := unix.Iovec{Base: unsafe.SliceData(data), Len: uint64(len(data))}
	h := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: unsafe.SliceData(m.control), Controllen: uint64(len(m.control))}
	if len(m.to) > 0 {
		h.Name, h.Namelen = &m.to[0], uint32(len(m.to))
	}
	n, _, errno := unix.Syscall(unix.SYS_SENDMSG, uintptr(m.socket), uintptr(unsafe.Pointer(&h)), uintptr(flags))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
