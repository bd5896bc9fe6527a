package api

import (
	"math"

	"github.com/agentd/agentd/internal/audit"
)

// noID is (uid_t)-1, which the kernel gives to no user and no group.
const noID = math.MaxUint32

// Caller is the process that makes a call, as the kernel says. The zero Caller is nobody: it is not root, and
// owns nothing.
type Caller struct {
	known     bool
	pid       int
	uid, gid  uint32
	container string
}

// NewCaller takes the credentials of a connection.
func NewCaller(pid int, uid, gid uint32) Caller {
	return Caller{known: true, pid: pid, uid: uid, gid: gid}
}

// PID is 0 for nobody.
func (c Caller) PID() int { return c.pid }

// UID returns, for nobody, an id that no user has.
func (c Caller) UID() uint32 {
	if !c.known {
		return noID
	}
	return c.uid
}

// GID returns, for nobody, an id that no group has.
func (c Caller) GID() uint32 {
	if !c.known {
		return noID
	}
	return c.gid
}

// In returns the caller as one inside a container, where alone it has any say. An empty id stands for the host.
func (c Caller) In(container string) Caller {
	c.container = container
	return c
}

// Container returns the id of the caller's container, or "".
func (c Caller) Container() string { return c.container }

// containersRoot is an id that no user has either.
const containersRoot = noID - 1

// Account returns the id whose quotas the caller uses. The roots of all containers have one apart from the host's.
func (c Caller) Account() uint32 {
	if c.container != "" && c.UID() == 0 {
		return containersRoot
	}
	return c.UID()
}

// IsRoot reports whether the caller is the host's root.
func (c Caller) IsRoot() bool { return c.IsRootOf("") }

// IsRootOf reports whether the caller is the host's root, or root in this container.
func (c Caller) IsRootOf(container string) bool { return c.reaches(container) && c.uid == 0 }

// Owns reports whether the caller may see and control what a user has on the host. Root owns everything.
func (c Caller) Owns(uid uint32) bool { return c.OwnsIn("", uid) }

// OwnsIn is Owns for what a user has in a container.
func (c Caller) OwnsIn(container string, uid uint32) bool {
	return c.reaches(container) && (c.uid == 0 || c.uid == uid)
}

func (c Caller) reaches(container string) bool {
	return c.known && (c.container == "" || c.container == container)
}

// Viewer says which events the caller may read.
func (c Caller) Viewer() audit.Viewer {
	if c.IsRootOf(c.container) {
		return audit.ViewAll().Within(c.container)
	}
	return audit.ViewUser(c.UID()).Within(c.container)
}
