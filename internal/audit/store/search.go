package store

import (
	"bytes"
	"context"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// search is a filter made ready for lines that have not been decoded.
type search struct {
	audit.Filter
	grep   []byte
	labels [][]byte
	// container is the field that the viewer's sandboxes must have, if any.
	container []byte
	byID      bool // Sandbox matches no name
}

func newSearch(f audit.Filter, byID bool) search {
	s := search{Filter: f, grep: appendEscaped(nil, f.Grep), byID: byID}
	for _, member := range f.Labels.Members() {
		s.labels = append(s.labels, []byte(member))
	}
	if id := f.Viewer.Container(); id != "" {
		s.container = append(appendEscaped([]byte(`,"container":"`), id), '"')
	}
	return s
}

// skips reports whether a whole segment can be passed over.
func (s *search) skips(g *segment) bool {
	const slack = time.Second // a file's time is coarser than an event's
	return g.changed.Add(slack).Before(s.Since) ||
		s.Sandbox != "" && g.owners.lacks(s.Sandbox, asID) && (s.byID || g.owners.lacks(s.Sandbox, asName))
}

func (s *search) matches(line []byte) bool {
	if (s.Sandbox != "" || s.Viewer != audit.ViewAll()) && !s.matchesOwner(line) {
		return false
	}
	for _, label := range s.labels {
		if !bytes.Contains(labelsOf(line), label) {
			return false
		}
	}
	if s.Denied && !audit.Verdict(fact(line, `verdict":"`, '"')).Refuses() ||
		s.Kind != "" && string(fact(line, `kind":"`, '"')) != string(s.Kind) ||
		!bytes.Contains(line, s.grep) {
		return false
	}
	if !s.Since.IsZero() {
		var at time.Time
		if at.UnmarshalText(field(line, `time":"`, '"')) != nil || at.Before(s.Since) {
			return false
		}
	}
	if s.Grep == "" {
		return true
	}
	e, err := audit.Unmarshal(line)
	return err == nil && e.Mentions(s.Grep)
}

// matchesOwner reports whether the viewer may see a record, and whether it is of the sandbox that was asked for.
func (s *search) matchesOwner(line []byte) bool {
	id, name, uid := ownerOf(line)
	if len(id) == 0 {
		return s.Sandbox == "" && s.Viewer.SeesDaemon(string(field(line, `,"op":"`, '"')))
	}
	wanted := s.Sandbox == "" || s.Sandbox == string(id) || !s.byID && s.Sandbox == string(name)
	if s.container != nil && !bytes.Contains(beforeLabels(line), s.container) {
		return false
	}
	return wanted && s.Viewer.SeesSandboxOf(uint32(number(uid)))
}

// scan searches a segment from an offset and from a seq, and keeps at after the last record that it has given to each.
func (s *search) scan(
	ctx context.Context, g *segment, offset int64, seq uint64, at *Position, each func([]byte) error,
) error {
	// A search by sandbox fills in the owners of a file from before this start.
	learning := s.Sandbox != "" && offset == 0 && !g.owners.complete.Load()
	var known []byte
	err := g.eachLine(reopened(g.name), offset, func(line []byte, _ int64) error {
		if learning {
			if owner, _ := splitOwner(line); !bytes.Equal(owner, known) {
				id, name, _ := ownerOf(line)
				g.owners.add(string(id), string(name))
				known = append(known[:0], owner...)
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if seq > 0 && seqOf(line) < seq || !s.matches(line) {
			return nil
		}
		at.next = seqOf(line) + 1
		return each(line)
	})
	if learning && err == nil {
		g.owners.complete.Store(true)
	}
	return err
}
