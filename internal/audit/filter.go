package audit

import (
	"slices"
	"strings"
	"time"
)

// Filter selects events. Its zero value selects none, since it has no Viewer.
type Filter struct {
	// Viewer is set by the daemon. What a client of the API sees follows from who it is.
	Viewer Viewer
	// Sandbox is an id, or if no sandbox has that id, a name.
	Sandbox string
	// Labels are those that a sandbox must all have.
	Labels Labels
	Denied bool
	Kind   Kind
	Since  time.Time
	// Grep is text that the target, detail, rule, reason or program must hold.
	Grep string
}

// Mentions reports whether these facts pass a [Filter.Grep].
func (f *Facts) Mentions(text string) bool {
	return slices.ContainsFunc([]string{f.Target, f.Detail, f.Rule, f.Reason, f.Process.Exe},
		func(field string) bool { return strings.Contains(field, text) })
}

// Viewer says whose events a reader may see. The zero Viewer sees nothing.
type Viewer struct {
	all, user bool
	uid       uint32
	container string
}

// ViewAll returns the viewer that sees every event.
func ViewAll() Viewer { return Viewer{all: true} }

// ViewUser returns the viewer that sees one user's sandboxes, and the daemon's public events. Root is no exception.
func ViewUser(uid uint32) Viewer { return Viewer{user: true, uid: uid} }

// Within narrows v to the sandboxes in one container, and the daemon's public events. An empty id changes nothing.
func (v Viewer) Within(container string) Viewer {
	if container != "" {
		v.container = container
	}
	return v
}

// Container returns the id of the container that v is narrowed to, if any.
func (v Viewer) Container() string { return v.container }

// SeesSandboxOf reports whether v sees the events of that user's sandboxes, of those in [Viewer.Container].
func (v Viewer) SeesSandboxOf(uid uint32) bool { return v.all || v.user && v.uid == uid }

// SeesDaemon reports whether v sees the daemon's events with that op. The public ones tell a user how whole
// their log is, and what guards their sandboxes. The rest can name the operator's files and sinks.
func (v Viewer) SeesDaemon(op string) bool {
	switch op {
	case OpStart, OpStop, OpFirewall, OpLost, OpRecover, OpExpire, OpExpireSurplus, OpExpireAllowed:
		return v.all || v.user
	}
	return v.all && v.container == ""
}
