package relay

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/rawfd"
)

// Timeout is how long a helper has to answer.
const Timeout = 30 * time.Second

// socketIn returns the address of a helper's socket in dir, however long dir's path is.
func socketIn(dir *os.File, role string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unixpacket", Name: fmt.Sprintf("/proc/self/fd/%d/%s.sock", dir.Fd(), role)}
}

// Listen makes the socket in dir for a helper that is about to start. Only root may enter dir.
func Listen(dir, role string) (*os.File, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	listener, err := net.ListenUnix("unixpacket", socketIn(folder, role))
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

// Client is the daemon's connection to a helper.
type Client struct {
	role    string
	conn    *net.UnixConn
	asking  sync.Mutex // one Ask at a time
	answers chan struct{}
	gone    chan struct{}
}

// Dial connects to the helper whose socket is in dir, and passes its events to handle.
func Dial(dir, role string, handle func(audit.Event)) (*Client, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	conn, err := net.DialUnix("unixpacket", nil, socketIn(folder, role))
	if err != nil {
		return nil, err
	}
	c := &Client{role: role, conn: conn, answers: make(chan struct{}, 1), gone: make(chan struct{})}
	go c.read(handle)
	return c, nil
}

// packets spares each idle sandbox a buffer of its own.
var packets = sync.Pool{New: func() any { return new([maxPacket]byte) }}

func (c *Client) read(handle func(audit.Event)) {
	defer close(c.gone)
	defer c.conn.Close()
	for {
		r, err := c.receive()
		if err != nil {
			return
		}
		for _, e := range r.Events {
			e.Upgrade() // the helper may be older than the daemon
			handle(e)
		}
		if r.Lost > 0 {
			handle(audit.Lost(r.Lost, "The "+c.role+"'s queue was full."))
		}
		if r.Done {
			select {
			case c.answers <- struct{}{}:
			default:
			}
		}
	}
}

// receive waits for a report, and takes a buffer only once there is one.
func (c *Client) receive() (r report, err error) {
	raw, err := c.conn.SyscallConn()
	if err != nil {
		return r, err
	}
	waited := raw.Read(func(fd uintptr) (done bool) {
		buf := packets.Get().(*[maxPacket]byte)
		defer packets.Put(buf)
		var n int
		n, err = unix.Read(int(fd), buf[:])
		if err == nil {
			err = json.Unmarshal(buf[:n], &r) // which also fails on the empty read at the connection's end
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return r, errors.Join(waited, err)
}

// Gone is closed when the connection has ended and every event that came over it was handled.
func (c *Client) Gone() <-chan struct{} { return c.gone }

// Leave ends the connection without losing an event: those on their way are still handled, and the
// helper keeps later ones.
func (c *Client) Leave() {
	_ = c.conn.CloseWrite() // fails if the connection has ended already
	select {
	case <-c.gone:
	case <-time.After(time.Second):
	}
}

// Ask sends a message, and waits for its answer.
func (c *Client) Ask(message byte, fds ...int) error {
	c.asking.Lock()
	defer c.asking.Unlock()
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	if _, _, err := c.conn.WriteMsgUnix([]byte{message}, rights, nil); err != nil {
		return fmt.Errorf("the sandbox's %s has died: %w", c.role, err)
	}
	select {
	case <-c.answers:
		return nil
	case <-c.gone:
		return fmt.Errorf("the sandbox's %s has died", c.role)
	case <-time.After(Timeout):
		c.conn.Close() // a late answer would be taken for the next message's
		return fmt.Errorf("the sandbox's %s does not answer", c.role)
	}
}

// Sync returns when every event so far has been handled.
func (c *Client) Sync() error { return c.Ask(Sync) }

// Share lends the connection, for use in another process.
func (c *Client) Share(use func(fd int) error) error { return rawfd.Use(c.conn, use) }
