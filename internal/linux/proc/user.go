package proc

import "github.com/agentd/agentd/internal/linux/identity"

// LeaveKeyring gives the calling thread an empty session keyring.
//
// Deprecated: use identity.LeaveKeyring.
func LeaveKeyring() error { return identity.LeaveKeyring() }
