package audit

import "time"

// Filter selects events. Its zero value selects all.
type Filter struct {
	// Sandbox is an id, or if no sandbox has that id, a name.
	Sandbox string
	Denied  bool
	Kind    Kind
	Since   time.Time
	// Grep is text that the target, detail, rule, reason or program must hold.
	Grep string
	// UID, if not 0, leaves out other users' sandboxes, and those of the daemon's events that are not public.
	UID uint32
}
