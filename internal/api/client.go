package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
)

// Client talks to one daemon.
type Client struct {
	socket string
	http   http.Client
	spare  chan net.Conn // made by Connect
}

// NewClient returns a client that connects when it is first used.
func NewClient(socket string) *Client {
	c := &Client{socket: socket, spare: make(chan net.Conn, 1)}
	c.http.Transport = &http.Transport{ResponseHeaderTimeout: 2 * time.Minute, DialContext: func(context.Context, string, string) (net.Conn, error) {
		select {
		case conn := <-c.spare:
			return conn, nil
		default:
			return c.dial()
		}
	}}
	return c
}

// dial trusts only root with policies, and with the say in how a command is confined.
func (c *Client) dial() (net.Conn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: c.socket})
	if err != nil {
		return nil, err
	}
	var peer *unix.Ucred
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if err != nil || peer == nil || peer.Uid != 0 {
		conn.Close()
		return nil, errors.New("what listens there does not run as root")
	}
	return conn, nil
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
	request, err := http.NewRequest(method, "http://agentd/v1"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(err)
	}
	if response.StatusCode < 300 {
		return response.Body, nil
	}
	defer response.Body.Close()
	failure := &Error{Status: response.StatusCode}
	if json.NewDecoder(response.Body).Decode(failure) != nil {
		failure.Message = "agentd answered " + response.Status + "; it may be older than this agentctl"
	}
	return nil, failure
}

func do[Out, In any](c *Client, method, path string, in In) (out Out, err error) {
	var body []byte
	if method == http.MethodPost {
		if body, err = json.Marshal(in); err != nil {
			return out, err
		}
	}
	response, err := c.send(method, path, body)
	if err != nil {
		return out, err
	}
	defer response.Close()
	text, err := io.ReadAll(response)
	if err != nil {
		return out, c.unreachable(err)
	}
	return out, json.Unmarshal(text, &out)
}

func get[Out any](c *Client, path string) (Out, error) {
	return do[Out](c, http.MethodGet, path, struct{}{})
}

func at(sandbox, rest string) string { return "/sandboxes/" + url.PathEscape(sandbox) + rest }

// Host describes the daemon and its kernel.
func (c *Client) Host() (Host, error) { return get[Host](c, "/host") }

// User looks up a user by name or uid, for root.
func (c *Client) User(name string) (User, error) { return get[User](c, "/users/"+url.PathEscape(name)) }

// Sandboxes lists the caller's sandboxes, or for root all.
func (c *Client) Sandboxes() ([]Sandbox, error) { return get[[]Sandbox](c, "/sandboxes") }

// Sandbox describes one, by id or name.
func (c *Client) Sandbox(sandbox string) (Sandbox, error) { return get[Sandbox](c, at(sandbox, "")) }

// Create makes a sandbox.
func (c *Client) Create(r CreateRequest) (Joined, error) {
	return do[Joined](c, http.MethodPost, "/sandboxes", r)
}

// Join adds a process to a sandbox.
func (c *Client) Join(sandbox string, r JoinRequest) (Joined, error) {
	return do[Joined](c, http.MethodPost, at(sandbox, "/processes"), r)
}

// Listener completes a launch.
func (c *Client) Listener(sandbox string, r ListenerRequest) (Sandbox, error) {
	return do[Sandbox](c, http.MethodPost, at(sandbox, "/listener"), r)
}

// Reload changes a sandbox's policy.
func (c *Client) Reload(sandbox string, r ReloadRequest) (Reloaded, error) {
	return do[Reloaded](c, http.MethodPost, at(sandbox, "/reload"), r)
}

// Grant widens it.
func (c *Client) Grant(sandbox string, r GrantRequest) (Reloaded, error) {
	return do[Reloaded](c, http.MethodPost, at(sandbox, "/grant"), r)
}

// Pending lists the requests that await the caller, oldest first.
func (c *Client) Pending() ([]Request, error) { return get[[]Request](c, "/requests") }

// Approve allows what a request is for.
func (c *Client) Approve(id string, t Term) (Request, error) {
	return do[Request](c, http.MethodPost, "/requests/"+url.PathEscape(id)+"/approve", t)
}

// Reject keeps it refused, and from being asked for again.
func (c *Client) Reject(id string) (Request, error) {
	return do[Request](c, http.MethodPost, "/requests/"+url.PathEscape(id)+"/reject", struct{}{})
}

// Pause freezes a sandbox.
func (c *Client) Pause(sandbox string) (Sandbox, error) {
	return do[Sandbox](c, http.MethodPost, at(sandbox, "/pause"), struct{}{})
}

// Resume thaws it.
func (c *Client) Resume(sandbox string) (Sandbox, error) {
	return do[Sandbox](c, http.MethodPost, at(sandbox, "/resume"), struct{}{})
}

// Kill ends it, and returns once all of its events are in the log.
func (c *Client) Kill(sandbox string) (Summary, error) {
	return do[Summary](c, http.MethodPost, at(sandbox, "/kill"), struct{}{})
}

// Summary returns its denials so far, once they are in the log.
func (c *Client) Summary(sandbox string) (Summary, error) {
	return get[Summary](c, at(sandbox, "/summary"))
}

// Verify checks the log's chain, and that it passes through the anchors.
func (c *Client) Verify(anchors []store.Anchor) (store.Verification, error) {
	query := url.Values{}
	for _, a := range anchors {
		query.Add("anchor", a.String())
	}
	return get[store.Verification](c, "/audit/verify?"+query.Encode())
}

// Events returns the matching records of the log, one a line.
func (c *Client) Events(f audit.Filter, follow bool) (io.ReadCloser, error) {
	query := url.Values{
		"sandbox": {f.Sandbox}, "kind": {string(f.Kind)}, "grep": {f.Grep},
		"denied": {fmt.Sprint(f.Denied)}, "follow": {fmt.Sprint(follow)},
	}
	if !f.Since.IsZero() {
		query.Set("since", f.Since.Format(time.RFC3339Nano))
	}
	return c.send(http.MethodGet, "/events?"+query.Encode(), nil)
}

// EachEvent calls do with the events that pass a filter, oldest first.
func (c *Client) EachEvent(f audit.Filter, do func(*audit.Event)) error {
	stream, err := c.Events(f, false)
	if err != nil {
		return err
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var e audit.Event
		if err := events.Decode(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("agentd stopped sending events: %w", err)
		}
		do(&e)
	}
}

// NotInLog is the error for a sandbox of which the caller can see no event.
func NotInLog(sandbox string) error {
	return NotFound.Errorf("the log holds no sandbox %q of yours; agentctl events --kind sandbox lists those it does", sandbox)
}
