// Package history tells what the commits from before a sandbox's start have at a path.
//
// The sandbox can write all of the repository. So this runs no git, which would heed its settings, grafts and
// replacements and would take its objects on trust. It starts from the refs that have not changed since the start, and
// checks the hash of each object on the way. go-git would read each pack's index whole, into every broker's memory.
package history

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
)

// A search ends at the first of these.
const (
	MaxCommits = 20_000
	maxTime    = 10 * time.Second
)

// Mode is the type of a tree's entry.
type Mode string

// The modes.
const (
	File       Mode = "100644"
	Executable Mode = "100755"
	Symlink    Mode = "120000"
	folder     Mode = "40000"
)

// Version is what a commit has at a path.
type Version struct {
	Mode Mode
	ID   ID
}

// VersionsOf returns the version that has this content, by each of git's hashes.
func VersionsOf(mode Mode, content []byte) []Version {
	blob := object{blobObject, content}
	return []Version{{mode, blob.id(sha1.Size)}, {mode, blob.id(sha256.Size)}}
}

// History is that of one repository. It is safe for concurrent use.
type History struct {
	gitDir string

	mu sync.Mutex
	// queue has the commits that are still to be read, and trees the top folders of those that have been.
	queue  []ID
	queued map[ID]bool
	trees  []ID
	tops   map[string]*top
}

// top is what the commits have under one name in their top folder. Few of them change it.
type top struct {
	versions []Version
	seen     map[Version]bool
	// searched counts the trees that have been looked at.
	searched int
}

// Open notes where the history of a git folder, which is no linked worktree's, ended before a time. Call it before the
// sandbox commits, since a ref that has moved is lost.
func Open(gitDir string, before time.Time) *History {
	h := &History{gitDir: gitDir, queued: map[ID]bool{}, tops: map[string]*top{}}
	for _, tip := range findTips(gitDir, before) {
		h.enqueue(tip)
	}
	return h
}

// FilesOf returns a test for the relative paths at which one commit has anything. It remembers the folders that it
// has read, and is not safe for concurrent use.
func FilesOf(gitDir, commit string) func(name string) bool {
	folders := map[string]map[string]Version{}
	var entriesOf func(folder string) map[string]Version
	entriesOf = func(folder string) map[string]Version {
		if entries, known := folders[folder]; known {
			return entries
		}
		var tree ID
		if folder != "." {
			tree = entriesOf(path.Dir(folder))[path.Base(folder)].ID
		}
		if folder != "." && tree == "" {
			return nil
		}
		objects := openStore(gitDir)
		defer objects.close()
		if id, valid := parseID([]byte(commit)); valid && folder == "." {
			o, _ := objects.read(id) // without it, there are no files
			first, _, _ := bytes.Cut(o.data, []byte("\n"))
			tree, _ = parseID(bytes.TrimPrefix(first, []byte("tree ")))
		}
		folders[folder] = maps.Collect(objects.entries(tree))
		return folders[folder]
	}
	return func(name string) bool { return entriesOf(path.Dir(name))[path.Base(name)].ID != "" }
}

func (h *History) enqueue(id ID) {
	if !h.queued[id] && len(h.queued) < maxTips+MaxCommits {
		h.queued[id] = true
		h.queue = append(h.queue, id)
	}
}

// Has reports whether a commit has a file at a relative path that wanted accepts.
func (h *History) Has(name string, wanted func(Version) bool) bool {
	const maxTops = 256
	h.mu.Lock()
	defer h.mu.Unlock()
	first, rest, _ := strings.Cut(name, "/")
	if h.tops[first] == nil {
		if len(h.tops) == maxTops {
			clear(h.tops)
		}
		h.tops[first] = &top{seen: map[Version]bool{}}
	}
	t := h.tops[first]
	s := search{History: h, store: openStore(h.gitDir), deadline: time.Now().Add(maxTime), dead: map[step]bool{}}
	defer s.store.close()
	for i := 0; s.hasTime() && (i < len(t.versions) || s.findAnother(t, first)); i++ {
		v, found := s.descend(t.versions[i], rest)
		if found && slices.Contains([]Mode{File, Executable, Symlink}, v.Mode) && wanted(v) {
			return true
		}
	}
	return false
}

// search is one call of Has.
type search struct {
	*History
	store    *store
	deadline time.Time
	// dead has the folders that have been searched already.
	dead map[step]bool
}

type step struct {
	tree ID
	rest string
}

func (s *search) hasTime() bool { return time.Now().Before(s.deadline) }

// findAnother reports whether it has added a version to t.
func (s *search) findAnother(t *top, name string) bool {
	for s.hasTime() && (t.searched < len(s.trees) || s.readCommit()) {
		v, found := s.entry(s.trees[t.searched], name)
		t.searched++
		if found && !t.seen[v] {
			t.seen[v] = true
			t.versions = append(t.versions, v)
			return true
		}
	}
	return false
}

// readCommit reports whether it has added a tree. A shallow clone lacks some commits.
func (s *search) readCommit() bool {
	for known := len(s.trees); len(s.queue) > 0 && known < MaxCommits && s.hasTime(); {
		o, err := s.store.read(s.queue[0])
		s.queue = s.queue[1:]
		if err == nil && (o.kind == commitObject || o.kind == tagObject) {
			s.follow(o.data)
		}
		if len(s.trees) > known {
			return true
		}
	}
	return false
}

// follow reads the header of a commit or a tag.
func (s *search) follow(data []byte) {
	for line := range bytes.Lines(data) {
		field, value, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
		id, ok := parseID(value)
		switch {
		case !ok:
			return
		case string(field) == "tree":
			s.trees = append(s.trees, id)
		default:
			s.enqueue(id)
		}
	}
}

func (s *search) descend(v Version, rest string) (Version, bool) {
	for rest != "" {
		if v.Mode != folder || s.dead[step{v.ID, rest}] {
			return v, false
		}
		s.dead[step{v.ID, rest}] = true
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next, found := s.entry(v.ID, name)
		if !found {
			return next, false
		}
		v = next
	}
	return v, true
}

func (s *search) entry(tree ID, name string) (Version, bool) {
	for entry, v := range s.store.entries(tree) {
		if entry == name {
			return v, true
		}
	}
	return Version{}, false
}

// entries has none for what is no tree.
func (s *store) entries(tree ID) iter.Seq2[string, Version] {
	return func(yield func(string, Version) bool) {
		if len(tree) != sha1.Size && len(tree) != sha256.Size {
			return
		}
		o, err := s.read(tree)
		for rest := o.data; err == nil && o.kind == treeObject; {
			header, after, _ := bytes.Cut(rest, []byte{0})
			mode, name, _ := bytes.Cut(header, []byte(" "))
			if len(after) < len(tree) || !yield(string(name), Version{Mode(mode), ID(after[:len(tree)])}) {
				return
			}
			rest = after[len(tree):]
		}
	}
}
