package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/agentd/agentd/internal/linux/proc"
)

// Calls is where a daemon runs host tools: each call in a group of its own, beneath the daemon's. That
// is outside the tree, so no sandbox's rules apply, and inside the daemon's unit, which systemd empties.
type Calls struct {
	// Parent is the daemon's group.
	Parent Group
	prefix string
}

// Calls returns the Calls of a daemon that runs, or ran, in parent.
func (t Tree) Calls(parent Group) Calls { return Calls{parent, t.Label() + "-call-"} }

// Own returns the group of this process.
func (t Tree) Own() (Group, error) {
	groups, err := proc.Cgroups(os.Getpid())
	if err != nil {
		return "", fmt.Errorf("find agentd's own cgroup: %w", err)
	}
	return Group(t.Mount()).Child(groups[""]), nil
}

// New makes the group for one call.
func (c Calls) New() (Group, error) {
	g := c.Parent.Child(c.prefix + strings.ToLower(rand.Text()[:10]))
	return g, g.Create()
}

// End kills every call, and removes its group.
func (c Calls) End() (err error) {
	for _, name := range c.Parent.Children() {
		if strings.HasPrefix(name, c.prefix) {
			g := c.Parent.Child(name)
			err = errors.Join(err, g.Kill(), g.Remove())
		}
	}
	return err
}
