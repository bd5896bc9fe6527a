package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/namespace"
)

// Where the daemon listens, unless told otherwise.
const (
	DefaultSocket  = "/run/agentd/agentd.sock"
	SocketVariable = "AGENTD_SOCKET"
)

// Socket returns the socket that the environment names, or the default.
func Socket() string { return cmp.Or(os.Getenv(SocketVariable), DefaultSocket) }

// OwnSocket returns the abstract socket on which a sandbox, and nobody else, can ask about itself.
func OwnSocket(id string) string { return "@agentd/" + id }

// Inside returns a client for the socket of the sandbox that this process is in. It fails only outside one.
func Inside() (*Client, error) {
	id := cgroup.OwnSandbox()
	if id == "" {
		return nil, errors.New("this is not inside a sandbox")
	}
	return NewClient(OwnSocket(id)), nil
}

// Client talks to one daemon.
type Client struct {
	socket string
	http   http.Client
	spare  chan net.Conn // made by Connect
}

// NewClient returns a client that connects when it is first used.
func NewClient(socket string) *Client {
	c := &Client{socket: socket, spare: make(chan net.Conn, 1)}
	c.http.Transport = &http.Transport{DialContext: c.nextConn}
	return c
}

func (c *Client) nextConn(context.Context, string, string) (net.Conn, error) {
	select {
	case conn := <-c.spare:
		return conn, nil
	default:
		return c.dial()
	}
}

// dial trusts only root with policies, and with the say in how a command is confined.
func (c *Client) dial() (net.Conn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: c.socket})
	if err != nil {
		return nil, err
	}
	isRoot := false
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // if that fails, isRoot stays false
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			isRoot = err == nil && mayBeRoot(peer.Uid)
		})
	}
	if !isRoot {
		conn.Close()
		return nil, errors.New("what listens there does not run as root")
	}
	return conn, nil
}

// mayBeRoot allows for a rootless container, to which all of the host's other users look like one.
func mayBeRoot(uid uint32) bool {
	const unmapped = 65534
	return uid == 0 || uid == unmapped && namespace.MapsIDs()
}

// Connect connects now, to find out whether a daemon is there.
func (c *Client) Connect() error {
	conn, err := c.dial()
	if err != nil {
		return c.unreachable(err)
	}
	select {
	case c.spare <- conn:
	default:
		conn.Close()
	}
	return nil
}

func (c *Client) unreachable(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return &Unreachable{c.socket, err}
}

// Unreachable is the error when the daemon did not answer at all.
type Unreachable struct {
	Socket string
	Err    error
}

func (e *Unreachable) Error() string {
	return fmt.Sprintf("cannot reach agentd at %s: %v", e.Socket, e.Err)
}

func (e *Unreachable) Unwrap() error { return e.Err }

func (c *Client) send(method, path string, body []byte) (io.ReadCloser, error) {
	response, err := c.exchange(method, path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// exchange returns only an answer that is a success.
func (c *Client) exchange(method, path string, body io.Reader) (*http.Response, error) {
	patience := 2 * time.Minute
	if method == http.MethodPost && path == "/sandboxes" {
		patience += MaxCheckpointTime
	}
	// Only the wait for the answer's start is bounded, since events can be followed for ever.
	ctx, giveUp := context.WithCancelCause(context.Background())
	defer time.AfterFunc(patience, func() { giveUp(os.ErrDeadlineExceeded) }).Stop()
	request, err := http.NewRequestWithContext(ctx, method, "http://agentd/v1"+path, body)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(err)
	}
	if response.StatusCode < 300 {
		return response, nil
	}
	defer response.Body.Close()
	failure := &Error{Status: response.StatusCode}
	if json.NewDecoder(response.Body).Decode(failure) != nil {
		failure.Message = "agentd answered " + response.Status + "; it may be older than this agentctl"
	}
	return nil, failure
}

func do[Out any](c *Client, method, path string, body []byte) (out Out, err error) {
	response, err := c.send(method, path, body)
	if err != nil {
		return out, err
	}
	defer response.Close()
	text, err := io.ReadAll(response)
	if err != nil {
		return out, c.unreachable(err)
	}
	err = json.Unmarshal(text, &out)
	return out, err
}

func get[Out any](c *Client, path string) (Out, error) { return do[Out](c, http.MethodGet, path, nil) }

func post[Out, In any](c *Client, path string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return do[Out](c, http.MethodPost, path, body)
}
