package bpf

// Access is what an Inspect event kept a process from doing to another.
type Access uint16

// These are enum access in lsm_peers.h.
const (
	// Look is reading what /proc tells of a process, or its memory.
	Look Access = iota
	// Trace is attaching to it with ptrace.
	Trace
	// Limit is setting one of its resource limits.
	Limit
	// Schedule is changing its priority, or where it may run.
	Schedule
)

// Access is for an Inspect event.
func (e Event) Access() Access { return Access(e.Peer.Port()) }
