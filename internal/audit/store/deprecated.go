package store

import (
	"context"

	"github.com/agentd/agentd/internal/audit"
)

// Deprecated: use EachEvent, with a Viewer.
func (l *Log) Read(ctx context.Context, from Position, f audit.Filter, each func(*audit.Event, []byte) error, idle func() error) error {
	return l.EachEvent(ctx, from, withViewer(f), each, idle)
}

// Deprecated: use EachLine, with a Viewer.
func (l *Log) Lines(ctx context.Context, f audit.Filter, each func([]byte) error, idle func() error) error {
	return l.EachLine(ctx, withViewer(f), each, idle)
}

func withViewer(f audit.Filter) audit.Filter {
	if f.UID != 0 {
		f.Viewer = audit.ViewUser(f.UID)
	} else if f.Viewer == (audit.Viewer{}) {
		f.Viewer = audit.ViewAll()
	}
	return f
}

// Deprecated: use the types of package audit.
type (
	Anchor       = audit.Anchor
	Verification = audit.Verification
)

// Deprecated: use audit.ParseAnchor.
var ParseAnchor = audit.ParseAnchor
