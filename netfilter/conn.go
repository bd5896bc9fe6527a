package netfilter

import (
	"cmp"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/rawfd"
)

const (
	// bufferSize is a ceiling, not an allocation. A transaction must fit in one message.
	bufferSize = 512 << 20
	// perMessage keeps a list of elements within the 64 KiB of a netlink attribute.
	perMessage = 512
	// maxWaiting is more datagrams than a listening socket holds. It keeps a flood from holding up a reader.
	maxWaiting = 1 << 16
)

type element = nftables.SetElement

// conn is a lasting connection: closing one waits for the kernel to free all that was deleted.
type conn struct {
	*nftables.Conn
	socket *netlink.Conn
	err    error
}

func dial() (c *conn, err error) {
	c = &conn{}
	c.Conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		c.socket = socket
		return errors.Join(socket.SetWriteBuffer(bufferSize), socket.SetReadBuffer(bufferSize),
			socket.SetOption(netlink.CapAcknowledge, true))
	}))
	if err != nil {
		return nil, err
	}
	// Without nftables a transaction would get fewer answers than the library waits for.
	if _, err := c.ListTablesOfFamily(nftables.TableFamilyINet); err != nil {
		return nil, errors.Join(err, c.CloseLasting())
	}
	return c, nil
}

// note keeps the first error for commit to return.
func (c *conn) note(err error) { c.err = cmp.Or(c.err, err) }

func (c *conn) addElements(set *nftables.Set, all ...element) {
	for some := range slices.Chunk(all, perMessage) {
		c.note(c.SetAddElements(set, some))
	}
}

func (c *conn) deleteElements(set *nftables.Set, all []element) {
	for some := range slices.Chunk(all, perMessage) {
		c.note(c.SetDeleteElements(set, some))
	}
}

// deleteTable queues the removal of a table that need not exist.
func (c *conn) deleteTable(table *nftables.Table) { c.DelTable(c.AddTable(table)) }

// commit sends what is queued as one transaction.
func (c *conn) commit() error {
	c.note(c.socket.SetReadDeadline(time.Now().Add(time.Minute)))
	c.note(c.Flush())
	err := c.err
	c.err = nil
	if err != nil {
		// The next transaction would take the remaining answers for its own.
		drain(c.socket, make([]byte, 1), func(message) {})
	}
	return errnoOf(err)
}

// errnoOf returns the kernel's first error alone, if there is one. The libraries give one for each message.
func errnoOf(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

// message is one of netfilter's.
type message struct {
	typ        uint16
	family     byte
	attributes map[uint16][]byte
}

// drain reads the messages that are waiting, and says whether the kernel had to drop any.
func drain(socket *netlink.Conn, buffer []byte, each func(message)) (overrun bool) {
	_ = rawfd.Use(socket, func(fd int) error { // after any error, nothing is waiting
		for range maxWaiting {
			switch n, err := unix.Read(fd, buffer); err {
			case nil:
				eachMessage(buffer[:n], each)
			case unix.ENOBUFS:
				overrun = true
			case unix.EINTR:
			default:
				return err
			}
		}
		return nil
	})
	return overrun
}

// whenReadable calls do, which must drain the socket, until that is closed.
func whenReadable(socket *netlink.Conn, do func()) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { // it ends in the error of a closed socket
			do()
			return false
		})
	}
}

// eachMessage calls do for the netfilter messages in a datagram.
func eachMessage(datagram []byte, do func(message)) {
	messages, _ := syscall.ParseNetlinkMessage(datagram) // the kernel's are well formed
	for _, m := range messages {
		const header = 4
		if len(m.Data) < header {
			continue
		}
		list, _ := netlink.UnmarshalAttributes(m.Data[header:])
		attributes := map[uint16][]byte{}
		for _, a := range list {
			attributes[a.Type] = a.Data
		}
		do(message{m.Header.Type, m.Data[0], attributes})
	}
}
