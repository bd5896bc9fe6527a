package store

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/agentd/agentd/internal/audit"
)

// Position is a place between two records. The zero Position is the log's start.
type Position struct {
	File   string `json:"file,omitempty"`
	Offset int64  `json:"offset,omitempty"`
	// next is the seq of the record after it, for when File has been packed. A Position that was stored lacks
	// it, and then stands for the start of what File held.
	next uint64
}

// locate returns the segment that p is in, and where to start in it: at an offset, or else at a seq.
func (p Position) locate(segments []segment) (i int, offset int64, seq uint64) {
	named, _ := parseSegment(p.File)
	seq = max(p.next, named.first)
	for i, g := range slices.Backward(segments) {
		if g.name == p.File && !g.packed {
			return i, p.Offset, 0
		}
		if g.first <= seq {
			return i, 0, seq
		}
	}
	return 0, 0, 0
}

// Before reports whether p comes before q.
func (p Position) Before(q Position) bool {
	return p.File < q.File || p.File == q.File && p.Offset < q.Offset
}

// view returns what has been written, and a channel that is closed when there is more.
func (l *Log) view() ([]segment, audit.Anchor, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.segments, l.last, l.grown
}

func endOf(segments []segment, last audit.Anchor) Position {
	if len(segments) == 0 {
		return Position{}
	}
	tail := segments[len(segments)-1]
	return Position{tail.name, tail.size, last.Seq + 1}
}

// End returns the position after what has been written.
func (l *Log) End() Position {
	segments, last, _ := l.view()
	return endOf(segments, last)
}

// WholeFrom returns the seq from which on retention has removed nothing.
func (l *Log) WholeFrom() uint64 {
	segments, last, _ := l.view()
	for _, g := range segments {
		if g.keeps == allowed {
			return g.first
		}
	}
	return last.Seq + 1
}

// Seq returns the seq of the last record written.
func (l *Log) Seq() uint64 {
	_, last, _ := l.view()
	return last.Seq
}

// After returns where to read from to get the oldest record after seq that is kept.
func (l *Log) After(seq uint64) Position {
	segments, last, _ := l.view()
	if seq >= last.Seq {
		return endOf(segments, last)
	}
	return Position{next: seq + 1}
}

// EachEvent calls each with the events after from that pass f, and their lines. If idle is not nil it
// goes on with new ones until ctx ends, and calls idle whenever it has caught up. Readers follow
// the files, so a slow one holds up nobody.
func (l *Log) EachEvent(
	ctx context.Context, from Position, f audit.Filter, each func(*audit.Event, []byte) error, idle func() error,
) error {
	return l.follow(ctx, from, f, func(line []byte) error {
		if e, err := audit.Unmarshal(line); err == nil {
			return each(e, line)
		}
		return nil
	}, idle)
}

// EachLine is [Log.EachEvent] from the start, for a caller that needs no decoded events.
func (l *Log) EachLine(ctx context.Context, f audit.Filter, each func([]byte) error, idle func() error) error {
	return l.follow(ctx, Position{}, f, func(line []byte) error {
		if isRecord(line) {
			return each(line)
		}
		return nil
	}, idle)
}

func (l *Log) follow(
	ctx context.Context, from Position, f audit.Filter, each func([]byte) error, idle func() error,
) error {
	byID, err := l.hasID(ctx, f)
	if err != nil {
		return err
	}
	s := newSearch(f, byID)
	for {
		grown, err := l.catchUp(ctx, &s, &from, each)
		if err != nil || idle == nil {
			return err
		}
		if err := idle(); err != nil {
			return err
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// catchUp searches what has been written after at, which it moves along. It returns a channel that is closed
// when there is more.
func (l *Log) catchUp(
	ctx context.Context, s *search, at *Position, each func([]byte) error,
) (<-chan struct{}, error) {
	segments, last, grown := l.view()
	for i, offset, seq := at.locate(segments); i < len(segments); {
		g := &segments[i]
		var err error
		if offset < g.size && !s.skips(g) {
			*at = Position{next: max(at.next, g.first)}
			err = s.scan(ctx, g, offset, seq, at, each)
		}
		if errors.Is(err, errRemoved) && !l.has(g.name) { // it was packed meanwhile, or has expired
			segments, last, grown = l.view()
			i, offset, seq = at.locate(segments)
			continue
		}
		if errors.Is(err, errCorrupt) {
			slog.Warn("a part of the audit log cannot be read; see agentctl audit verify", "file", g.name, "error", err)
		} else if err != nil && !errors.Is(err, errRemoved) {
			return nil, err
		}
		i++
		offset, seq = 0, 0
	}
	if len(segments) > 0 {
		*at = endOf(segments, last)
	}
	return grown, nil
}

func (l *Log) has(name string) bool {
	segments, _, _ := l.view()
	return slices.ContainsFunc(segments, func(g segment) bool { return g.name == name })
}

// errFound stops a scan. Unlike errEnough, it leaves the segment as not wholly read.
var errFound = errors.New("found")

// hasID reports whether f.Sandbox is the id of a sandbox that f's user may see. Anyone can take
// another's id for a name, and must not get their events shown as that sandbox's by it.
func (l *Log) hasID(ctx context.Context, f audit.Filter) (bool, error) {
	if f.Sandbox == "" {
		return false, nil
	}
	s := search{Filter: audit.Filter{Sandbox: f.Sandbox, Viewer: f.Viewer}, byID: true}
	_, err := l.catchUp(ctx, &s, &Position{}, func([]byte) error { return errFound })
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}
