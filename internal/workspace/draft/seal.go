package draft

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/git/history"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/workspace/change"
)

// maxBase is the size up to which a copy is kept of the file that a draft replaces. With it, a file that is only
// touched outside is no conflict, and the diff stays the draft's own.
const maxBase = 64 << 20

// Steps returns what a draft holds. It looks at the layers, and at no more of the workspace than those hide.
func Steps(r *change.Record, marks func() ([]api.Mark, error), progress change.Progress) (*change.List, error) {
	return r.Steps(func() (*change.List, error) {
		s := sealer{Record: r, marks: map[string]api.Mark{}, progress: progress}
		return s.seal(marks)
	})
}

type sealer struct {
	*change.Record
	start    start
	marks    map[string]api.Mark
	list     *change.List
	progress change.Progress
	// tracked reports whether the commit from the start has a file. It is made when it is needed.
	tracked func(name string) bool
}

func (s *sealer) seal(marks func() ([]api.Mark, error)) (_ *change.List, err error) {
	if s.start, err = change.Load[start](s.File(startFile)); err != nil {
		return nil, err
	}
	found, err := marks()
	if err != nil {
		return nil, err
	}
	for _, m := range found {
		s.marks[string(m.Folder)] = m
	}
	s.list = &change.List{Started: s.start.Time, Ended: change.Time(time.Now().UnixNano())}
	for i, root := range s.Roots {
		if top, err := s.Look(s.Layers[i]); top.Kind != change.Folder {
			return nil, cmp.Or(err, errors.New("its layer is gone; one that is in memory does not outlast a reboot"))
		}
		if err := s.visit(place{real: root, upper: s.Layers[i], lower: root}); err != nil {
			return nil, err
		}
	}
	s.list.Sort()
	s.useStart()
	return s.list, s.UseRefs(s.list, s.start.Refs)
}

// place is one name as the overlay sees it.
type place struct {
	// real is its path. upper is that in the layer, and lower that of the workspace's file which would show through.
	// Either may be "". lower differs from real beneath a folder that was renamed.
	real, upper, lower string
	// stirred says that the real folder around it has changed outside, and hidden that the draft has removed that.
	stirred, hidden bool
	// swapped says that another folder has been moved into the place of one above it.
	swapped bool
}

func (p place) child(name string) place {
	for _, part := range []*string{&p.real, &p.upper, &p.lower} {
		if *part != "" {
			*part = path.Join(*part, name)
		}
	}
	return p
}

func (s *sealer) look(name string) (change.Entry, error) {
	if name == "" {
		return change.Entry{}, nil
	}
	return s.Look(name)
}

func (s *sealer) visit(p place) error {
	before, beforeErr := s.look(p.real)
	after, err := s.look(p.upper)
	if err := errors.Join(beforeErr, err); err != nil {
		return err
	}
	step := &change.Step{Path: p.real, Before: before, After: after, By: change.Sandbox}
	switch {
	case after.Kind == change.Device: // a whiteout
		step.After, p.upper = change.Entry{}, ""
	case !after.Exists():
		p.upper = ""
		if step.After, err = s.look(p.lower); err != nil {
			return err
		}
		step.Moved = step.After.Exists()
		if !step.Moved && s.start.Time.Precedes(before.Changed) && s.BornSince(p.real, s.start.Time) {
			return nil // it was made outside, and the sandbox has never removed it
		}
	case after.Kind == change.Folder:
		p.lower = s.lowerOf(p)
	}
	if p.lower != p.real {
		step.From = p.lower
	}
	if before.Kind == change.Device || step.After.Kind == change.Device {
		return nil
	}
	if err := s.add(step, p); err != nil {
		return err
	}
	return s.visitEntries(step, p)
}

// lowerOf returns the workspace's folder that shows through one of the layer's.
func (s *sealer) lowerOf(p place) string {
	m, root := s.marks[p.upper], s.RootOf(p.real)
	switch redirect := string(m.Redirect); {
	case m.Opaque:
		return ""
	case redirect == "":
		return p.lower
	case path.IsAbs(redirect):
		return path.Join(root, path.Clean(redirect))
	case p.lower != "" && glob.Within(path.Join(path.Dir(p.lower), redirect), root):
		return path.Join(path.Dir(p.lower), redirect)
	}
	return ""
}

func (s *sealer) visitEntries(step *change.Step, p place) error {
	if step.Before.Kind != change.Folder && step.After.Kind != change.Folder {
		return nil
	}
	if len(p.real)+unix.NAME_MAX >= change.MaxPath {
		s.list.TooDeep = append(s.list.TooDeep, p.real)
		return nil
	}
	if step.After.Kind != change.Folder {
		p.upper, p.lower = "", ""
	}
	p.hidden = p.lower != p.real
	switch isStirred := s.start.Time.Precedes(step.Before.Changed); {
	case step.Before.Kind != change.Folder: // it is as stirred as the folder around it
	case isStirred && s.BornSince(p.real, s.start.Time): // and all in it has a later ctime
	default:
		p.stirred = isStirred
		p.swapped = p.swapped || isStirred && !p.hidden && s.isSwapped(p)
	}
	folders := []string{p.upper}
	if p.hidden {
		folders = append(folders, p.lower, p.real)
	}
	var names []string
	for _, folder := range slices.DeleteFunc(folders, func(folder string) bool { return folder == "" }) {
		more, err := s.Names(folder)
		if err != nil {
			return err
		}
		names = append(names, more...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := s.visit(p.child(name)); err != nil {
			return err
		}
	}
	return nil
}

// isSwapped reports whether the real folder is known not to be the one that the layer's was copied from.
func (s *sealer) isSwapped(p place) bool {
	origin := s.marks[p.upper].Origin
	fd, err := s.Open(p.real, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	handle, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
	return err == nil && len(origin) > 0 && !bytes.HasSuffix(origin, handle.Bytes())
}

func (s *sealer) add(step *change.Step, p place) error {
	before, after := &step.Before, &step.After
	if s.InMemory && after.Attributes == "" && before.Kind == after.Kind { // an older tmpfs holds none
		after.Attributes = before.Attributes
	}
	if s.changedOutside(step, p) {
		step.By = change.Both
	}
	if step.By == change.Both && step.OnlyFolderTime() {
		return nil // the later time may be the user's
	}
	step.SameContent = before.Kind == change.File && after.Kind == change.File && s.SameContent(*before, *after)
	// Another folder with the same time must get that back once its entries have been changed.
	replaced := after.Kind == change.Folder && p.lower != p.real
	if step.ChangesNothing() && after.Links <= 1 && !replaced {
		return nil
	}
	s.list.Steps = append(s.list.Steps, step)
	s.progress("reading the draft", len(s.list.Steps), 0)
	return s.keepContent(step)
}

// changedOutside reports whether the workspace's file may not be the one that the sandbox started from.
func (s *sealer) changedOutside(step *change.Step, p place) bool {
	if step.Before.Exists() {
		// A folder that has been moved here keeps the old times of its files.
		return s.start.Time.Precedes(step.Before.Changed) || p.hidden && p.stirred || p.swapped
	}
	return p.stirred && step.After.Kind != change.Folder && step.After.Exists() && s.wasTracked(step.Path)
}

// wasTracked is the only sign of a file that was removed outside while the sandbox ran.
func (s *sealer) wasTracked(name string) bool {
	if s.GitDir == "" || s.InGit(name) {
		return false
	}
	if s.tracked == nil {
		common := change.CommonDir(s.GitDir)
		head := change.Head(s.start.Refs[s.GitDir].Refs(), s.start.Refs[common].Refs())
		s.tracked = history.FilesOf(common, head)
	}
	return s.tracked(name[len(s.Top)+1:])
}

// keepContent copies what could be gone by the time that the draft is applied.
func (s *sealer) keepContent(step *change.Step) error {
	if s.Running || s.Throwaway {
		return nil
	}
	if step.After.Exists() && step.Before.Size <= maxBase {
		_ = s.Keep(&step.Before) // without it, any later change outside is a conflict
	}
	if !step.Moved && !s.InMemory {
		return nil
	}
	if err := s.Keep(&step.After); err != nil {
		return fmt.Errorf("keep a copy of %s: %w", step.Path, err)
	}
	return nil
}

// useStart gives the files that were noted at the start that content as their base, if they have changed outside.
func (s *sealer) useStart() {
	for name, text := range s.start.Texts {
		if step := s.list.Find(name); step != nil && step.By == change.Both && step.Before.Kind == change.File {
			step.Before, step.By = change.TextFile(text, step.Before.Mode), change.Sandbox
			step.SameContent = false
		}
	}
	index := s.list.Find(path.Join(s.GitDir, "index"))
	if index == nil || index.By != change.Both || s.Running {
		return
	}
	if base, err := s.Copy(s.File(indexFile)); err == nil { // or else the commit that was checked out stands in
		base.Mode = index.Before.Mode
		index.Before, index.By = base, change.Sandbox
		index.SameContent = false
	}
}
