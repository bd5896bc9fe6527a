package api

import "math"

// noID is (uid_t)-1, which the kernel gives to no user and no group.
const noID = math.MaxUint32

// Caller is the process that makes a call, as the kernel says. The zero Caller is nobody: it is not root, and
// owns nothing.
type Caller struct {
	known    bool
	pid      int
	uid, gid uint32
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

// IsRoot reports whether the caller is root.
func (c Caller) IsRoot() bool { return c.known && c.uid == 0 }

// Owns reports whether the caller may see and control what belongs to a user. Root owns everything.
func (c Caller) Owns(uid uint32) bool { return c.IsRoot() || c.known && c.uid == uid }
