// Package checkpoint keeps what is needed to undo a sandbox's changes to the real workspace. It does not depend on the
// engine. A process of the user's, one for each sandbox, copies the workspace at the start (take.go), notes who changes
// what while the sandbox runs (watch.go), and compares the two at the end (seal.go).
package checkpoint

import (
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/agentd/agentd/internal/git/ignore"
	"github.com/agentd/agentd/internal/workspace/change"
)

// manifest is what the workspace held at one time.
type manifest struct {
	Folders map[string]*listing
	// Ignores has the patterns that start to hold at a folder. Those of the start decide what is covered until the end,
	// so a sandbox cannot hide its work from undo.
	Ignores map[string]ignoreFile
	// Tracked has, for each ignored folder that holds files which git tracks, the entries that lead to those.
	Tracked map[string][]string

	// rules has an *ignore.Rules for each of Ignores.
	rules sync.Map
}

type ignoreFile struct {
	Text string
	// IsTop says that the patterns from above end here.
	IsTop bool
}

// listing is one folder. Its items are sorted, and have no folder that is covered.
type listing struct {
	Self  change.Entry
	Items []item
}

type item struct {
	Name  string
	Entry change.Entry
}

func newManifest() *manifest {
	return &manifest{
		Folders: map[string]*listing{}, Ignores: map[string]ignoreFile{},
		Tracked: map[string][]string{},
	}
}

func loadManifest(folder string) (*manifest, error) {
	m, err := change.Load[*manifest](path.Join(folder, startFile))
	if err != nil {
		return nil, err
	}
	for _, folder := range slices.Sorted(maps.Keys(m.Ignores)) {
		m.compileIgnores(folder, m.Ignores[folder])
	}
	return m, nil
}

// compileIgnores comes after those of the folders above.
func (m *manifest) compileIgnores(folder string, file ignoreFile) {
	var above *ignore.Rules
	if !file.IsTop {
		above = m.rulesAt(path.Dir(folder))
	}
	m.rules.Store(folder, above.With(folder, file.Text))
}

func (m *manifest) rulesAt(folder string) *ignore.Rules {
	for ; ; folder = path.Dir(folder) {
		if rules, found := m.rules.Load(folder); found {
			return rules.(*ignore.Rules)
		}
		if folder == "/" {
			return nil
		}
	}
}

// find returns nothing for a listing that is nil.
func (l *listing) find(name string) change.Entry {
	if l == nil {
		return change.Entry{}
	}
	i, found := slices.BinarySearchFunc(l.Items, name, func(x item, name string) int {
		return strings.Compare(x.Name, name)
	})
	if !found {
		return change.Entry{}
	}
	return l.Items[i].Entry
}

// findLike is find for the item that has this place in another listing, as it mostly has in this one too.
func (l *listing) findLike(name string, place int) change.Entry {
	if l != nil && place < len(l.Items) && l.Items[place].Name == name {
		return l.Items[place].Entry
	}
	return l.find(name)
}

func (m *manifest) entry(name string) change.Entry {
	if l := m.Folders[name]; l != nil {
		return l.Self
	}
	return m.Folders[path.Dir(name)].find(path.Base(name))
}

// each calls do with every item.
func (m *manifest) each(do func(folder string, it *item)) {
	for folder, l := range m.Folders {
		for i := range l.Items {
			do(folder, &l.Items[i])
		}
	}
}

func (m *manifest) equal(other *manifest) bool {
	sameListing := func(a, b *listing) bool { return a.Self == b.Self && slices.Equal(a.Items, b.Items) }
	return maps.EqualFunc(m.Folders, other.Folders, sameListing) && maps.Equal(m.Ignores, other.Ignores) &&
		maps.EqualFunc(m.Tracked, other.Tracked, slices.Equal)
}
