package change

import (
	"cmp"
	"fmt"
	"path/filepath"
)

// Label returns what the user calls the sandbox.
func (r *Record) Label() string { return cmp.Or(r.Name, r.ID) }

// Shown returns a path from the workspace. It is still hostile text.
func (r *Record) Shown(name string) string {
	relative, _ := filepath.Rel(r.Workspace, name) // both are absolute
	return relative
}

// ShownList returns the first few of some paths, and how many more there are.
func (r *Record) ShownList(names []string) (shown []string) {
	const few = 5
	for _, name := range names[:min(len(names), few)] {
		shown = append(shown, r.Shown(name))
	}
	if len(names) > few {
		shown = append(shown, fmt.Sprintf("and %d more", len(names)-few))
	}
	return shown
}
