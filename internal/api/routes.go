package api

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

func at(sandbox, rest string) string { return "/sandboxes/" + url.PathEscape(sandbox) + rest }

// Host describes the daemon and its kernel.
func (c *Client) Host() (Host, error) { return get[Host](c, "/host") }

// Door names the program that a launch starts with.
func (c *Client) Door() (Door, error) { return get[Door](c, "/door") }

// User looks up a user by name or uid, for root.
func (c *Client) User(name string) (User, error) { return get[User](c, "/users/"+url.PathEscape(name)) }

// Sandboxes lists the caller's sandboxes, or for root all.
func (c *Client) Sandboxes() ([]Sandbox, error) { return get[[]Sandbox](c, "/sandboxes") }

// Sandbox describes one, by id or name.
func (c *Client) Sandbox(sandbox string) (Sandbox, error) { return get[Sandbox](c, at(sandbox, "")) }

// Create makes a sandbox.
func (c *Client) Create(r CreateMessage) (Joined, error) { return post[Joined](c, "/sandboxes", r) }

// Expect has a sandbox made around a container that has been created, when it starts.
func (c *Client) Expect(r CreateMessage) error {
	_, err := post[struct{}](c, "/containers", r)
	return err
}

// Join adds a process to a sandbox.
func (c *Client) Join(sandbox string, r JoinMessage) (Joined, error) {
	return post[Joined](c, at(sandbox, "/processes"), r)
}

// Listener completes a launch.
func (c *Client) Listener(sandbox string, r ListenerMessage) (Sandbox, error) {
	return post[Sandbox](c, at(sandbox, "/listener"), r)
}

// Reload changes a sandbox's policy.
func (c *Client) Reload(sandbox string, r ReloadMessage) (Reloaded, error) {
	return post[Reloaded](c, at(sandbox, "/reload"), r)
}

// Grant widens it.
func (c *Client) Grant(sandbox string, r GrantMessage) (Reloaded, error) {
	return post[Reloaded](c, at(sandbox, "/grant"), r)
}

// Pending lists the requests that await the caller, oldest first.
func (c *Client) Pending() ([]Request, error) { return get[[]Request](c, "/requests") }

// AwaitRequests lists a sandbox's pending requests, as soon as they are others than the known ones or the wait is over.
// On a sandbox's own socket, sandbox is empty.
func (c *Client) AwaitRequests(sandbox string, known []Request, wait time.Duration) ([]Request, error) {
	query := url.Values{"wait": {min(wait, MaxWait).String()}}
	for _, r := range known {
		query.Add("known", r.ID)
	}
	if sandbox == "" {
		return get[[]Request](c, "/pending?"+query.Encode())
	}
	return get[[]Request](c, at(sandbox, "/requests?"+query.Encode()))
}

// Approve allows what a request is for.
func (c *Client) Approve(id string, t Term) (Request, error) {
	return post[Request](c, "/requests/"+url.PathEscape(id)+"/approve", t)
}

// Reject keeps it refused, and from being asked for again.
func (c *Client) Reject(id string) (Request, error) {
	return post[Request](c, "/requests/"+url.PathEscape(id)+"/reject", struct{}{})
}

// Pause freezes a sandbox.
func (c *Client) Pause(sandbox string) (Sandbox, error) {
	return post[Sandbox](c, at(sandbox, "/pause"), struct{}{})
}

// Resume thaws it.
func (c *Client) Resume(sandbox string) (Sandbox, error) {
	return post[Sandbox](c, at(sandbox, "/resume"), struct{}{})
}

// Kill ends it, and returns once all of its events are in the log.
func (c *Client) Kill(sandbox string) (Summary, error) {
	return post[Summary](c, at(sandbox, "/kill"), struct{}{})
}

// Summary returns its denials so far, once they are in the log.
func (c *Client) Summary(sandbox string) (Summary, error) {
	return get[Summary](c, at(sandbox, "/summary"))
}

// Verify checks the log's chain, and that it passes through the anchors.
func (c *Client) Verify(anchors []audit.Anchor) (audit.Verification, error) {
	query := url.Values{}
	for _, a := range anchors {
		query.Add("anchor", a.String())
	}
	return get[audit.Verification](c, "/audit/verify?"+query.Encode())
}

// Events returns the matching records of the log, one a line.
func (c *Client) Events(f audit.Filter, follow bool) (io.ReadCloser, error) {
	query := url.Values{
		"sandbox": {f.Sandbox}, "kind": {string(f.Kind)}, "grep": {f.Grep},
		"denied": {fmt.Sprint(f.Denied)}, "follow": {fmt.Sprint(follow)},
	}
	for _, entry := range f.Labels.Entries() {
		query.Add("label", entry)
	}
	if !f.Since.IsZero() {
		query.Set("since", f.Since.Format(time.RFC3339Nano))
	}
	return c.send(http.MethodGet, "/events?"+query.Encode(), nil)
}

// EachEvent calls each with the events that pass a filter, oldest first.
func (c *Client) EachEvent(f audit.Filter, each func(*audit.Event)) error {
	stream, err := c.Events(f, false)
	if err != nil {
		return err
	}
	defer stream.Close()
	lines := bufio.NewReader(stream)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			return nil
		}
		var e *audit.Event
		if err == nil {
			e, err = audit.Unmarshal(line)
		}
		if err != nil {
			return fmt.Errorf("agentd stopped sending events: %w", err)
		}
		each(e)
	}
}

// Explain says what one of the caller's sandboxes, running or ended, was refused. With no sandbox
// named it is the last that was started, or on a sandbox's own socket that one.
func (c *Client) Explain(sandbox string) (Explanation, error) {
	return get[Explanation](c, "/explanation?"+url.Values{"sandbox": {sandbox}}.Encode())
}

// ExplainNew says, on a sandbox's own socket, what it was refused since the last such call.
func (c *Client) ExplainNew(call HookCall) (Explanation, error) {
	query := url.Values{"failed": {fmt.Sprint(call.Failed)}, "would_wait": {fmt.Sprint(call.WouldWait)}}
	return post[Explanation](c, "/explanation/new?"+query.Encode(), struct{}{})
}

// Tools lists, on a sandbox's own socket, its tools.
func (c *Client) Tools() ([]Tool, error) { return get[[]Tool](c, "/tools") }

// Call runs, on a sandbox's own socket, one of its tools.
func (c *Client) Call(r CallMessage) (Called, error) { return post[Called](c, "/calls", r) }

// NotInLog is the error for a sandbox of which the caller can see no event.
func NotInLog(sandbox string) error {
	return NotFound.Errorf("the log holds no sandbox %q of yours; "+
		"agentctl events --kind sandbox lists those it does", sandbox)
}
