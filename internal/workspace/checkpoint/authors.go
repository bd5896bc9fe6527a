package checkpoint

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"os"
	"path"

	"github.com/agentd/agentd/internal/workspace/change"
)

// note is something new that has been learnt about a path.
type note struct {
	Path string
	// By has changed it, and Presumed has made a folder in which it was found. Carried has moved it, a folder, away.
	By, Presumed, Carried change.Author
	// Last made the last change.
	Last change.Author
	// Users says that Version is the user's own, which the sandbox has then changed.
	Users   bool
	Version change.Entry
}

// authors knows who has changed each path.
type authors struct {
	notes map[string]note
	// until is when the watch was cut short, or 0. Nothing is known of later changes.
	until change.Time
}

// add reports whether n says anything new.
func (a *authors) add(n note) bool {
	was := a.notes[n.Path]
	n.Last = cmp.Or(n.Last, was.Last)
	n.By |= was.By
	n.Presumed |= was.Presumed
	n.Carried |= was.Carried
	if !n.Users {
		n.Users, n.Version = was.Users, was.Version
	}
	a.notes[n.Path] = n
	return n != was
}

// readAuthors is for a sandbox that still runs, or whose watcher has died.
func readAuthors(r *change.Record) *authors {
	a := &authors{notes: map[string]note{}, until: 1}
	file, err := os.Open(r.File(authorsFile))
	if err != nil {
		return a
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		a.until = change.Time(info.ModTime().UnixNano() + 1)
	}
	for in := gob.NewDecoder(bufio.NewReader(file)); ; {
		var n note
		if in.Decode(&n) != nil { // the last one may have been cut short
			return a
		}
		a.add(n)
	}
}

// blame fills in who took a step.
func (a *authors) blame(s *change.Step) {
	n := a.notes[s.Path]
	sure := n.By
	for folder := s.Path; s.Before.Exists() && folder != "/"; folder = path.Dir(folder) {
		sure |= a.notes[folder].Carried
	}
	s.SavedFirst = n.Users && n.Last == change.Sandbox
	s.By = sure | n.Presumed
	s.Presumed = n.Presumed&^sure&change.Sandbox != 0
	missed := a.until != 0 && s.After.Exists() && (s.After.Changed == 0 || a.until.Precedes(s.After.Changed))
	if missed && s.After.Kind != change.Folder && s.By != change.Both {
		s.By, s.Presumed = change.Unknown, false
	}
}

// blameRef goes by a ref's own file, through which it is moved even if it has been packed by the end. Deleting a
// packed ref leaves that file alone, but nobody takes its lock afterwards.
func (a *authors) blameRef(s *change.Step) {
	by := a.notes[s.Path].By
	if !s.After.Exists() {
		by |= a.notes[s.Path+".lock"].Last
	}
	s.By = cmp.Or(by, s.By)
}
