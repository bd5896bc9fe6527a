package broker

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/helper/relay"
	"github.com/agentd/agentd/seccomp"
)

// The daemon connects to the broker, and each packet is one message. A broker outlives upgrades
// of the daemon, so requests and fields may be added but never changed.

// A request is one byte: [relay.Sync], or one of these.
const (
	requestListen   = 'L' // with a seccomp listener to serve
	requestUpdate   = 'U' // with a file that holds an Update; only if the plan is Live
	requestDeadline = 'D' // with a file that holds a deadline
	requestTrace    = 'T' // with a file that lists processes; only if the plan has TrapHandlers
	requestRevision = 'R' // with a file that holds the daemon's revision
	// These come from the process that attaches, over the daemon's connection, and get no answer.
	noticeAttached = 'a' // with the listener of a process whose threads each have their own domain
	noticeBound    = 'b' // with a socket, or its file, that was bound before its process was confined
)

// revision is raised whenever the daemon comes to rely on a trap or a request that earlier brokers lack.
const revision = 2

var errOtherRevision = errors.New("it is of another version")

// CheckRevision fails unless the broker knows all that this daemon would hand it.
func (c *Client) CheckRevision() error {
	if askWith(c, requestRevision, revision) != nil {
		return errOtherRevision
	}
	return nil
}

func checkRevision(daemons int) error {
	if daemons != revision {
		return errOtherRevision
	}
	return nil
}

// handleRequest returns true once it has handled a request that needs an answer, and false if the
// connection has ended or makes no sense.
func (b *broker) handleRequest(conn *net.UnixConn) bool {
	for {
		request, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
		n, size, _, _, err := conn.ReadMsgUnix(request, control)
		if err != nil || n == 0 {
			return false
		} else if request[0] == relay.Sync {
			return true
		}
		messages, err := unix.ParseSocketControlMessage(control[:size])
		if err != nil || len(messages) != 1 {
			return false
		}
		fds, err := unix.ParseUnixRights(&messages[0])
		if err != nil || len(fds) != 1 {
			return false
		}
		switch request[0] {
		case requestListen:
			b.domains.Add(1)
			go b.serve(seccomp.Listener(fds[0]))
			return true
		case requestUpdate:
			<-b.ready
			return readInto(fds[0], b.live.set) == nil // if not, the daemon ends the sandbox
		case requestDeadline:
			return readInto(fds[0], b.setDeadline) == nil
		case requestRevision:
			return readInto(fds[0], checkRevision) == nil
		case requestTrace:
			return readInto(fds[0], b.traceAttached) == nil
		case noticeAttached:
			b.domains.Add(2)
			go b.serve(seccomp.Listener(fds[0]))
		case noticeBound:
			b.sockets.add(fds[0])
			unix.Close(fds[0])
		default:
			unix.Close(fds[0])
			return false
		}
	}
}

// askWith sends a request with a file that holds a message, which may not fit in a packet.
func askWith[T any](c *Client, request byte, message T) error {
	fd, err := unix.MemfdCreate("message", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "message")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(message); err != nil {
		return err
	}
	return c.Ask(request, fd)
}

// readInto passes the message in such a file to use, and closes the file.
func readInto[T any](fd int, use func(T) error) error {
	file := os.NewFile(uintptr(fd), "message")
	defer file.Close()
	var message T
	if err := json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(&message); err != nil {
		return err
	}
	return use(message)
}
