package policy

import (
	"os"
	"path"

	"github.com/agentd/agentd/internal/match/glob"
)

// filesDrafted marks a folder whose rights hold only on the view's overlay of it. Binding makes it from [Site.Drafted].
const filesDrafted Kind = "files.drafted"

// Work is what a draft or a checkpoint covers. Its paths are resolved.
type Work struct {
	// Roots are the workspace, and its repository's git folder if that lies outside. None lies in another.
	Roots []string `json:"roots"`
	// Store is that git folder, Top the top of the repository's files, and GitDir the folder of their HEAD and index.
	Store  string `json:"store,omitempty"`
	Top    string `json:"top,omitempty"`
	GitDir string `json:"git_dir,omitempty"`
	// GitDirs are all of the repository's, with those of its worktrees and submodules.
	GitDirs []string `json:"git_dirs,omitempty"`
}

// FindWork looks at the file system, so call it with the rights of the sandbox's user.
func FindWork(site Site) Work {
	site.Workspace = glob.Resolve(site.Workspace)
	git := findGit(site)
	w := Work{Roots: []string{site.Workspace}, Top: git.top}
	for _, store := range git.places[placeGitStore] {
		store = glob.Resolve(store)
		switch {
		case glob.Within(store, site.Workspace):
		case glob.Within(site.Workspace, store):
			w.Store, w.Roots = store, []string{store}
		default:
			w.Store, w.Roots = store, append(w.Roots, store)
		}
	}
	for _, dir := range git.places[placeGitDirs] {
		if dir := glob.Resolve(dir); w.Covers(dir) {
			w.GitDirs = append(w.GitDirs, dir)
		}
	}
	dot := path.Join(git.top, ".git")
	switch info, err := os.Stat(dot); {
	case git.top == "" || err != nil:
	case info.IsDir():
		w.GitDir = glob.Resolve(dot)
	default:
		w.GitDir = readPointer(dot, "gitdir: ")
	}
	return w
}

// RootOf returns the root that a resolved path is or lies in, or "".
func (w Work) RootOf(name string) string {
	for _, root := range w.Roots {
		if glob.Within(name, root) {
			return root
		}
	}
	return ""
}

// Covers reports whether a resolved path is or lies in one of the roots.
func (w Work) Covers(name string) bool { return w.RootOf(name) != "" }

// Drafted reports whether changes at a resolved path go to a draft.
func (p *Policy) Drafted(path string) bool { return p.at(path).drafted }

// OnOwnMount reports whether the rights at a resolved path hold only on a mount of the view's own.
func (p *Policy) OnOwnMount(path string) bool {
	s := p.at(path)
	return s.covered || s.drafted
}
