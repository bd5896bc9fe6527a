package policy

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agentd/agentd/internal/match/glob"
)

// gitPlaces describes a repository as it is when a sandbox starts.
type gitPlaces struct {
	places map[string][]string
	err    error // the places are incomplete

	// top is that of its files, and common the git folder that its worktrees share. Both are empty if there is none.
	top, common string
	// trees has its own and its submodules', and submodules the .git of each of those.
	trees      []workTree
	submodules []string
	// included are the files that settings bring in, and templates the user's folders of those for new repositories.
	included, templates []string

	site Site
	seen map[string]bool
}

const (
	maxGitFile  = 1 << 20
	maxGitItems = 6000
)

func (g *gitPlaces) add(place, name string) { g.places[place] = append(g.places[place], name) }

// findGit describes the repository that the workspace is or lies in.
func findGit(site Site) *gitPlaces {
	return findGitAt(site, newTopFinder(site, glob.Links{}).topOf(site.Workspace))
}

// findGitAt is for the top of a repository's files, or for a git folder that has none.
func findGitAt(site Site, top string) *gitPlaces {
	g := &gitPlaces{places: map[string][]string{}, site: site, seen: map[string]bool{}}
	// A relative hooks folder in the user's own settings lies in the workspace, also once that becomes a repository.
	for _, file := range []string{"/etc/gitconfig", "~/.gitconfig", "~/.config/git/config"} {
		g.addSettings(g.fileNamed("", file), workTree{top: cmp.Or(top, site.Workspace)})
		g.addSettings(site.Locate(file), workTree{top: cmp.Or(top, site.Workspace)})
	}
	for _, tree := range g.trees {
		g.templates = append(g.templates, g.filesNamed("", tree.templates)...)
	}
	dot := filepath.Join(top, ".git")
	info, err := os.Stat(dot)
	switch {
	case top != "" && err == nil:
		g.addTop(top, info.IsDir())
	case top != "" && top != site.Workspace && isGitDir(top):
		g.common = top
		g.addRepository(top, top)
	default:
		g.places, g.err = nil, nil // the user's own settings are shown, or refused, for themselves
	}
	return g
}

func (g *gitPlaces) addTop(top string, hasFolder bool) {
	dot := filepath.Join(top, ".git")
	g.top = top
	// With .git spoilt and a HEAD here, git would take the top itself for a git folder.
	g.add(placeGitControls, filepath.Join(top, "HEAD"))
	if top != g.site.Workspace {
		g.add(placeGitTop, top)
	}
	if hasFolder {
		if top != g.site.Workspace {
			g.add(placeGitStore, dot)
		}
		g.common = glob.Resolve(dot)
		g.addRepository(dot, top)
		return
	}
	g.add(placeGitControls, dot)
	dir := readPointer(dot, "gitdir: ")
	if dir == "" {
		return
	}
	// An earlier sandbox may have written .git, so its word alone opens nothing: the folder that
	// it names must be a git folder, and point back.
	common := filepath.Dir(filepath.Dir(dir))
	switch {
	case filepath.Base(filepath.Dir(dir)) == "worktrees" && readPointer(filepath.Join(dir, "gitdir"), "") == dot &&
		readPointer(filepath.Join(dir, "commondir"), "") == common && isGitDir(common):
		g.common = common
		g.add(placeGitStore, common)
	case isGitDir(dir) && (g.workTree(dir) == top || isSubmoduleOf(dir, top)):
		g.common = dir
		g.add(placeGitStore, dir)
	case glob.Within(dir, top):
		g.common = dir
	}
	g.addRepository(cmp.Or(g.common, dir), top)
}

// isSubmoduleOf reports whether dir is where a repository above keeps the submodule at top. One that a sandbox has
// added has no core.worktree to say so.
func isSubmoduleOf(dir, top string) bool {
	above, name, found := strings.Cut(dir, "/.git/modules/")
	return found && top == filepath.Join(above, name)
}

// ownFolders returns the git folders that lie in no other.
func (g *gitPlaces) ownFolders() (folders []string) {
	for _, dir := range g.places[placeGitDirs] {
		if !slices.ContainsFunc(folders, func(outer string) bool { return glob.Within(dir, outer) }) {
			folders = append(folders, dir)
		}
	}
	return folders
}

// addRepository adds a git folder with its worktrees and submodules.
func (g *gitPlaces) addRepository(dir, tree string) {
	if !g.visit(dir) {
		return
	}
	g.checkOpen(dir)
	g.add(placeGitDirs, dir)
	g.addSettings(filepath.Join(dir, "config"), workTree{top: cmp.Or(tree, dir), gitDir: dir})
	g.addSettings(filepath.Join(dir, "config.worktree"), workTree{top: cmp.Or(tree, dir)})
	for _, worktree := range g.subfolders(filepath.Join(dir, "worktrees")) {
		g.add(placeGitControls, filepath.Join(worktree, "gitdir"))
		if dot := readPointer(filepath.Join(worktree, "gitdir"), ""); filepath.Base(dot) == ".git" {
			g.add(placeGitControls, dot)
		}
		g.addRepository(worktree, tree)
	}
	g.addModules(filepath.Join(dir, "modules"), false)
}

// gitOwn are the folders that git keeps in a git folder.
var gitOwn = []string{"branches", "hooks", "info", "lfs", "logs", "modules", "objects", "refs", "rr-cache", "worktrees"}

// addModules looks at every depth, since a submodule's name may hold slashes. An earlier sandbox may have taken a
// submodule's HEAD away, though not its config, or dressed up the folder above it as a git folder.
func (g *gitPlaces) addModules(parent string, inGitDir bool) {
	for _, dir := range g.subfolders(parent) {
		if g.seen[dir] {
			continue
		}
		config, err := os.Lstat(filepath.Join(dir, "config"))
		if !isGitDir(dir) && (err != nil || config.IsDir()) {
			if own := inGitDir && slices.Contains(gitOwn, filepath.Base(dir)); !own && g.visit(dir) {
				g.addModules(dir, false)
			}
			continue
		}
		tree := g.workTree(dir)
		if tree != "" {
			g.add(placeGitControls, filepath.Join(tree, ".git"))
			g.submodules = append(g.submodules, filepath.Join(tree, ".git"))
		}
		g.addRepository(dir, tree)
		if g.err == nil {
			g.addModules(dir, true)
		}
	}
}

// addSettings adds the hooks folder and the further settings that a config file names.
func (g *gitPlaces) addSettings(file string, tree workTree) {
	if !g.visit(file) {
		return
	}
	tree.gitSettings = g.settings(file)
	g.trees = append(g.trees, tree)
	for _, hooks := range g.filesNamed(tree.top, tree.hooksPaths) {
		if hooks != os.DevNull && hooks != tree.top {
			g.add(placeGitControls, hooks)
		}
	}
	for _, included := range g.filesNamed(filepath.Dir(file), tree.includes) {
		g.add(placeGitControls, included)
		g.included = append(g.included, included)
		g.addSettings(included, workTree{top: tree.top})
	}
	if info, err := os.Lstat(file); err == nil && !info.Mode().IsRegular() && tree.gitDir != "" {
		g.included = append(g.included, file) // for the link's target
	}
}

func (g *gitPlaces) filesNamed(base string, names []string) (files []string) {
	for _, name := range names {
		files = append(files, g.fileNamed(base, name))
	}
	return files
}

// fileNamed returns the file that a setting means by name, which may be relative to base or to ~.
func (g *gitPlaces) fileNamed(base, name string) string {
	name = strings.TrimPrefix(name, ":(optional)")
	first, rest, _ := strings.Cut(name, "/")
	login, inHome := strings.CutPrefix(first, "~")
	switch {
	case first == "~":
		return filepath.Join(g.site.Home, rest)
	case inHome && login == filepath.Base(g.site.AccountHome):
		return filepath.Join(g.site.AccountHome, rest)
	case first == "%(prefix)":
		return join("/usr", rest)
	}
	return join(base, name)
}

// visit notes a name, and reports whether it is new and is to be looked into.
func (g *gitPlaces) visit(name string) bool {
	if g.seen[name] {
		return false
	}
	if len(g.seen) == maxGitItems {
		// To carry on would let a heap of decoys hide a real submodule's hooks.
		g.err = fmt.Errorf("the repository has too many worktrees, submodules and included settings to protect, "+
			"%s among them; remove those that are stale", name)
		return false
	}
	g.seen[name] = true
	return true
}

// settings reads a file of git's settings. One that cannot be understood may name any hooks, so it stops the start.
func (g *gitPlaces) settings(file string) gitSettings {
	settings, err := parseGitSettings(smallFile(file))
	if err != nil {
		g.err = fmt.Errorf("%q cannot be searched for git's hooks, to protect them: %w; mend it", file, err)
	}
	return settings
}

func isGitDir(dir string) bool {
	objects, err := os.Stat(filepath.Join(dir, "objects"))
	return err == nil && objects.IsDir() && smallFile(filepath.Join(dir, "HEAD")) != ""
}

func (g *gitPlaces) workTree(dir string) string {
	if tree := g.settings(filepath.Join(dir, "config")).workTree; tree != "" {
		return glob.Resolve(join(dir, tree))
	}
	return ""
}

// readPointer returns the resolved path that a one-line file holds after prefix.
func readPointer(file, prefix string) string {
	name, ok := strings.CutPrefix(strings.TrimRight(smallFile(file), "\r\n"), prefix)
	if !ok || name == "" {
		return ""
	}
	return glob.Resolve(join(filepath.Dir(file), name))
}

func join(base, name string) string {
	if filepath.IsAbs(name) || base == "" {
		return name
	}
	return filepath.Join(base, name)
}

// smallFile returns the start of a regular file, and does not hang on a pipe planted in its place.
func smallFile(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, maxGitFile+1))
	return string(text)
}

// checkOpen refuses a folder that its owner, or an earlier sandbox, has shut. The next one could open it
// again, and find nothing in it protected.
func (g *gitPlaces) checkOpen(dir string) {
	var stat syscall.Stat_t
	if err := syscall.Stat(dir, &stat); err == nil && isShut(&stat, g.site.UID, true) {
		g.err = fmt.Errorf("%q cannot be searched for git's hooks and settings, to protect them; "+
			"open it with chmod u+rx", dir)
	}
}

func (g *gitPlaces) subfolders(dir string) (names []string) {
	g.checkOpen(dir)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if e.IsDir() {
			names = append(names, filepath.Join(dir, e.Name()))
		}
	}
	return names
}
