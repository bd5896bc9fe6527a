package policy

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agentd/agentd/internal/match/glob"
)

// gitPlaces describes the repository at the top of a workspace, as it is when a sandbox starts.
// Repositories that the sandbox makes are its own, and `git init` must work, so none is a pattern.
type gitPlaces struct {
	places map[string][]string
	err    error // the places are incomplete

	site Site
	seen map[string]bool
}

const (
	maxGitFile  = 1 << 20
	maxGitItems = 6000
)

func (g *gitPlaces) add(place, name string) { g.places[place] = append(g.places[place], name) }

func findGit(site Site) *gitPlaces {
	g := &gitPlaces{places: map[string][]string{}, site: site, seen: map[string]bool{}}
	workspace := site.Workspace
	dot := filepath.Join(workspace, ".git")
	info, err := os.Stat(dot)
	if err != nil {
		return g
	}
	// With .git spoilt and a HEAD here, git would take the workspace itself for a git folder.
	g.add(placeGitControls, filepath.Join(workspace, "HEAD"))
	// A relative hooks folder in the user's own settings lies in the workspace too.
	for _, file := range []string{"/etc/gitconfig", "~/.gitconfig", "~/.config/git/config"} {
		g.addSettings(g.fileNamed("", file), workspace)
		g.addSettings(site.Locate(file), workspace)
	}
	if info.IsDir() {
		g.addRepository(dot, workspace)
		return g
	}
	g.add(placeGitControls, dot)
	dir := readPointer(dot, "gitdir: ")
	if dir == "" {
		return g
	}
	// An earlier sandbox may have written .git, so its word alone opens nothing: the folder that
	// it names must be a git folder, and point back.
	common := filepath.Dir(filepath.Dir(dir))
	switch {
	case filepath.Base(filepath.Dir(dir)) == "worktrees" && readPointer(filepath.Join(dir, "gitdir"), "") == dot &&
		readPointer(filepath.Join(dir, "commondir"), "") == common && isGitDir(common):
		g.add(placeGitStore, common)
		g.addRepository(common, workspace)
	case isGitDir(dir) && g.workTree(dir) == workspace:
		g.add(placeGitStore, dir)
		fallthrough
	default:
		g.addRepository(dir, workspace)
	}
	return g
}

// addRepository adds a git folder with its worktrees and submodules.
func (g *gitPlaces) addRepository(dir, tree string) {
	if !g.visit(dir) {
		return
	}
	g.checkOpen(dir)
	g.add(placeGitDirs, dir)
	g.addSettings(filepath.Join(dir, "config"), tree)
	g.addSettings(filepath.Join(dir, "config.worktree"), tree)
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
		}
		g.addRepository(dir, tree)
		if g.err == nil {
			g.addModules(dir, true)
		}
	}
}

// addSettings adds the hooks folder and the further settings that a config file names.
func (g *gitPlaces) addSettings(file, tree string) {
	if !g.visit(file) {
		return
	}
	settings := g.settings(file)
	for _, hooks := range settings.hooksPaths {
		hooks = g.fileNamed(tree, hooks)
		if hooks != os.DevNull && hooks != tree {
			g.add(placeGitControls, hooks)
		}
	}
	for _, included := range settings.includes {
		included = g.fileNamed(filepath.Dir(file), included)
		g.add(placeGitControls, included)
		g.addSettings(included, tree)
	}
}

// fileNamed returns the file that a setting means by name, which may be relative to base or to ~.
func (g *gitPlaces) fileNamed(base, name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(g.site.Home, rest)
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
