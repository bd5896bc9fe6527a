package change

import (
	"slices"
	"strings"
)

// Author says who changed a path while the sandbox ran. The numbers are stored.
type Author uint8

// The authors.
const (
	Unknown Author = iota
	Sandbox
	Outside
	Both = Sandbox | Outside
)

// Step is the change of one path.
type Step struct {
	Path          string
	Before, After Entry
	By            Author
	// Presumed says that the sandbox's part is known only from its having just made the folder around the path.
	Presumed bool
	// SavedFirst says that Before is what the user saved while the sandbox ran, and that only the sandbox came after.
	SavedFirst bool
	// Stamp is when its last change was made, at the latest.
	Stamp int64
	// From is the path that it had before a folder above it was renamed in a draft. Moved says that its content is
	// still the one from there.
	From  string
	Moved bool
	// SameContent says that both are files with the same bytes.
	SameContent bool
	// Beside says that the sandbox left it alone. It is listed for being a hard link of a file that changed.
	Beside bool

	// These note what has become of it: the policy has passed it; it is undone; the user chose their own version.
	Judged, Undone, Kept bool
}

// Direction is the way in which steps are taken.
type Direction uint8

// The directions. The numbers are stored.
const (
	Forward Direction = iota + 1
	Back
)

// List is what a sandbox changed.
type List struct {
	// Steps are sorted by path, so a folder comes before what lies in it.
	Steps          []*Step
	Started, Ended Time
	// Underway is set from before a command changes the workspace until it has finished.
	Underway Direction
	// Chosen are the paths that it was given.
	Chosen []string

	// AskedLog says that the audit log has been asked about the authors that were in doubt.
	AskedLog bool

	// Tips are the commits that the refs had at the start, by git folder, and Heads those that were checked out.
	Tips  map[string][]string
	Heads map[string]string
	// HeadValues are what each HEAD held then.
	HeadValues map[string]string
	// LastHeads are the commits that were checked out at the end.
	LastHeads map[string]string
	// LeftOut are the ignored folders of a checkpoint, and Stirred those that came, went or changed at their top.
	LeftOut, Stirred []string
	// Lost are those of the stirred that were removed.
	Lost []string
	// MovedIn are the files that came from where a checkpoint has no copy.
	MovedIn []string
	// TooDeep are the folders whose entries have paths longer than [MaxPath].
	TooDeep []string
}

// Sort puts the steps in order.
func (l *List) Sort() {
	slices.SortStableFunc(l.Steps, func(a, b *Step) int { return strings.Compare(a.Path, b.Path) })
}

// Find returns the step of a path, or nil.
func (l *List) Find(name string) *Step {
	if rest := l.From(name); len(rest) > 0 && rest[0].Path == name {
		return rest[0]
	}
	return nil
}

// From returns the steps whose paths start with some text.
func (l *List) From(prefix string) []*Step {
	first, _ := slices.BinarySearchFunc(l.Steps, prefix, func(s *Step, p string) int {
		return strings.Compare(s.Path, p)
	})
	count, _ := slices.BinarySearchFunc(l.Steps[first:], prefix, func(s *Step, p string) int {
		if strings.HasPrefix(s.Path, p) {
			return -1
		}
		return 1
	})
	return l.Steps[first : first+count]
}

// OnlyTouches reports whether the step is known to change nothing but times, owners or links.
func (s *Step) OnlyTouches() bool {
	return s.Before.alike(s.After) && (s.After.Kind != File || s.SameContent)
}

// ChangesNothing reports whether the step does not even change a time or an owner.
func (s *Step) ChangesNothing() bool { return s.OnlyTouches() && s.Before.SameTimeAndOwner(s.After) }

// OnlyFolderTime reports whether the step is no more than the trace of changes in a folder.
func (s *Step) OnlyFolderTime() bool { return s.After.Kind == Folder && s.OnlyTouches() }

// IsSandboxes reports whether the sandbox may have had a part in the step.
func (s *Step) IsSandboxes() bool { return s.By != Outside && !s.Beside }
