package proc

import "github.com/agentd/agentd/internal/linux/identity"

// AsUser runs do with a user's rights over files.
//
// Deprecated: use identity.User.Do.
func AsUser(uid, gid uint32, groups []uint32, do func()) error {
	return identity.User{UID: uid, GID: gid, Groups: groups}.Do(do)
}

// LeaveKeyring gives the calling thread an empty session keyring.
//
// Deprecated: use identity.LeaveKeyring.
func LeaveKeyring() error { return identity.LeaveKeyring() }
