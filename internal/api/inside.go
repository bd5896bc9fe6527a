package api

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/agentd/agentd/internal/linux/cgroup"
)

// OwnSocket returns the abstract socket on which a sandbox, and nobody else, can ask about itself.
func OwnSocket(id string) string { return "@agentd/" + id }

// ErrOutside means that this process is in no sandbox.
var ErrOutside = errors.New("this is not inside a sandbox")

// Inside returns a client for the socket of the sandbox that this process is in.
func Inside() (*Client, error) {
	id := cgroup.OwnSandbox()
	if id == "" {
		return nil, ErrOutside
	}
	return NewClient(OwnSocket(id)), nil
}

// Explain says what one of the caller's sandboxes, running or ended, was refused. With no sandbox
// named it is the last that was started, or on a sandbox's own socket that one.
func (c *Client) Explain(sandbox string) (Explanation, error) {
	return get[Explanation](c, "/explanation?"+url.Values{"sandbox": {sandbox}}.Encode())
}

// ExplainNew says, on a sandbox's own socket, what it was refused since the last such call.
func (c *Client) ExplainNew() (Explanation, error) {
	return do[Explanation](c, http.MethodPost, "/explanation/new", struct{}{})
}
