package audit

import "time"

// Run is the outline of one sandbox, gathered from its events.
type Run struct {
	Sandbox     Sandbox
	First, Last time.Time
	// Started says that its first event is still in the log. Without that, Command and Workspace are empty.
	Started, Ended     bool
	Command, Workspace string
	// Lost counts its events that were lost, and those of no known sandbox that were lost while it ran.
	Lost uint64
	// AllowedExpired says that retention has removed the allowed operations of its time, or of a part of it.
	// SurplusExpired says the same of the records that were beyond a sandbox's share, if it had any.
	AllowedExpired, SurplusExpired bool

	firstSeq, lastSeq uint64
}

// Found reports whether any event has been added.
func (r *Run) Found() bool { return r.Sandbox.ID != "" }

// Follow takes the next event of a search by id or name, and reports whether that is the run's. A name can be
// used again, and the sandbox that started last counts: restart is called for each that takes over.
func (r *Run) Follow(e *Event, restart func()) bool {
	if e.Sandbox.ID != r.Sandbox.ID {
		if r.Found() && !e.Starts() {
			return false
		}
		restart()
		*r = Run{Sandbox: e.Sandbox, First: e.Time, firstSeq: e.Seq}
	}
	if r.Ended && e.IsLoss() { // reported once the disk had room again, which does not prolong the run
		return true
	}
	r.Last, r.lastSeq = e.Time, e.Seq
	if e.Starts() {
		r.Started = true
		r.Command, r.Workspace = e.Detail, e.Target
	}
	r.Ended = r.Ended || e.Ends()
	return true
}

// Losses selects the events for [Run.AddLoss].
func (r *Run) Losses() Filter {
	return Filter{Viewer: ViewUser(r.Sandbox.UID), Kind: Daemon, Since: r.First}
}

// AddLoss takes each of the events that [Run.Losses] selects, after the last Follow.
func (r *Run) AddLoss(e *Event) {
	// A log that is behind reports a loss ahead of the events that still wait, but with a later time than theirs.
	meanwhile := !r.Ended || e.Seq < r.lastSeq || !e.Time.After(r.Last)
	if e.IsLoss() && (e.Sandbox.ID == r.Sandbox.ID || e.Sandbox.ID == "" && meanwhile) {
		r.Lost += e.Count
	}
	if e.ExpiredThrough() > r.firstSeq {
		r.AllowedExpired = r.AllowedExpired || e.Op == OpExpireAllowed
		r.SurplusExpired = r.SurplusExpired || e.Op == OpExpireSurplus
	}
}
