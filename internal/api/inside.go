package api

import (
	"errors"

	"github.com/agentd/agentd/internal/cgroup"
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
