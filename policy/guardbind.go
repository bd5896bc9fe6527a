package policy

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
)

// guardBinder turns $GIT_FILES and $AUTOLOADED into rules. The guarded names need no search. What it does look at is
// the repository of each writable folder: where its git folders are, and what its hooks run.
type guardBinder struct {
	*binder
	// roots are the resolved folders that the user has made writable.
	roots []string
	added map[Rule]bool
}

func isGuardPlace(pattern string) bool { return pattern == placeGitFiles || pattern == placeAutoloaded }

// addGuards comes after the other rules have been added.
func (b *binder) addGuards(bound *Rules) error {
	if len(b.forGuards) == 0 && (b.inForce == nil || !b.inForce.HasGuards()) || b.startedByRelease() {
		return nil
	}
	g := guardBinder{binder: b, added: map[Rule]bool{}}
	var writes []trail
	for i := range b.trails {
		t := &b.trails[i]
		if t.rule.Kind == FilesWrite && b.isOwn(t.rule) {
			t.rule.Own = b.rules.Sources[t.rule.Source].Builtin
			writes = append(writes, *t)
			g.roots = append(g.roots, glob.LiteralPrefix(t.steps[len(t.steps)-1].Pattern))
		}
	}
	for _, t := range writes {
		g.markRoot(t)
	}
	if len(b.forGuards) == 0 { // as in a grant
		return nil
	}
	repositories := g.repositories()
	bound.Templates = b.gitPlaces().templates
	for _, r := range repositories {
		for _, tree := range r.trees {
			if tree.gitDir != "" && path.Base(path.Dir(tree.gitDir)) != "worktrees" {
				bound.Repositories = append(bound.Repositories, tree.gitDir)
			}
		}
	}
	for _, entry := range b.forGuards {
		if err := g.addEntry(entry, repositories); err != nil {
			return b.rules.errorAt(entry, "%v", err)
		}
	}
	return nil
}

// startedByRelease reports whether the sandbox runs with a broker from before there were views and guards.
func (b *binder) startedByRelease() bool { return b.inForce != nil && b.site.View == "" }

func (g *guardBinder) mark(entry Rule, kind Kind, pattern string) {
	entry.Kind, entry.Pattern = kind, pattern
	entry.Exact, entry.Own = kind == gitFolder || kind == workspaceTop, false
	if !g.added[entry] {
		g.added[entry] = true
		g.keep(entry, glob.Step{Pattern: pattern})
	}
}

// markRoot is for an allowance that starts at or inside a git folder, whose name would otherwise go unread.
func (g *guardBinder) markRoot(t trail) {
	pattern := t.steps[len(t.steps)-1].Pattern
	entry := t.rule
	if len(g.forGuards) > 0 {
		entry = g.forGuards[0]
	}
	name, plain := glob.Literal(pattern)
	switch above, _, inside := strings.Cut(pattern+"/", "/.git/"); {
	case inside:
		g.mark(entry, gitFolder, above+"/.git")
	case plain && isGitDir(name):
		g.mark(entry, gitFolder, pattern)
	case path.Base(pattern) == "*":
		g.mark(entry, gitFolder, path.Dir(pattern)+"/.git")
	}
}

// repositories returns the workspace's, and those that the other writable folders lie in.
func (g *guardBinder) repositories() []*gitPlaces {
	found := []*gitPlaces{g.gitPlaces()}
	tops := map[string]bool{found[0].top: true, "": true}
	finder := newTopFinder(g.site, g.links)
	for _, root := range g.roots {
		top := finder.topOf(root)
		if isGitDir(root) && root != found[0].common {
			top = root
		}
		if !tops[top] {
			tops[top] = true
			found = append(found, findGitAt(g.site, top))
		}
	}
	return found
}

func (g *guardBinder) addEntry(entry Rule, repositories []*gitPlaces) (err error) {
	g.mark(entry, workspaceTop, glob.Escape(g.site.Workspace))
	g.carryOver(entry)
	if entry.Pattern == placeGitFiles {
		g.mark(entry, gitZone, "/")
		g.mark(entry, gitFolder, glob.Escape(g.site.Workspace)+"/.git")
		g.protectAbove(entry)
	} else {
		g.mark(entry, autoloadedZone, "/")
		err = g.followLinks(entry)
	}
	for _, r := range repositories {
		if entry.Pattern == placeGitFiles {
			g.markFolders(entry, r)
		} else {
			err = cmp.Or(err, g.guardLoaded(entry, r))
		}
		err = cmp.Or(err, r.err)
	}
	return err
}

// carryOver keeps what was found at the start, since the sandbox may have changed the file system.
func (g *guardBinder) carryOver(entry Rule) {
	if g.inForce == nil {
		return
	}
	for _, rule := range g.inForce.List {
		if rule.Entry == entry.Entry && slices.Contains(guardKinds, rule.Kind) {
			g.mark(entry, rule.Kind, rule.Pattern)
		}
	}
}

// markFolders also keeps the way to each git folder and each submodule from being moved or replaced by a link.
func (g *guardBinder) markFolders(entry Rule, r *gitPlaces) {
	for _, name := range slices.Concat(r.ownFolders(), r.submodules) {
		for _, step := range g.links.Follow(glob.Escape(name)) {
			if step.Pattern != "" {
				g.mark(entry, gitFolder, step.Pattern)
			}
		}
	}
}

// protectAbove is for the writable folders that lie in a shared scratch folder. git looks upwards for a repository, and
// what a sandbox makes up there is not guarded.
func (g *guardBinder) protectAbove(entry Rule) {
	if g.site.View != ViewShared {
		return
	}
	for _, t := range slices.Clone(g.trails) {
		if t.rule.Kind != FilesScratch {
			continue
		}
		for _, root := range g.roots {
			for above := path.Dir(root); above != "/" && glob.Within(above, t.end()); above = path.Dir(above) {
				if !g.isWritable(above) {
					g.mark(entry, FilesProtect, glob.Escape(above)+"/.git")
					g.mark(entry, FilesProtect, glob.Escape(above)+"/HEAD")
				}
			}
		}
	}
}

func (g *guardBinder) isWritable(name string) bool {
	return slices.ContainsFunc(g.roots, func(root string) bool { return glob.Within(name, root) })
}

// guard covers a path, the symlinks that lead on from it, and their target.
func (g *guardBinder) guard(entry Rule, name string) error {
	entry.Kind, entry.Pattern = filesGuarded, glob.Escape(name)
	if g.added[entry] {
		return nil
	}
	g.added[entry] = true
	return g.addPath(entry)
}

// followLinks guards what the autoloaded names at the top of the workspace lead to, and the entries of those.
func (g *guardBinder) followLinks(entry Rule) (err error) {
	for _, pattern := range autoloadedNames {
		if _, plain := glob.Literal(pattern); !plain {
			continue
		}
		top := path.Join(g.site.Workspace, pattern)
		for _, name := range append(linksIn(top), top) {
			if target := g.links.Resolve(name); target != name && !glob.Within(g.site.Workspace, target) {
				err = cmp.Or(err, g.guard(entry, name))
			}
		}
	}
	return err
}

// linksIn returns the symlinks in a folder, if there is one.
func linksIn(folder string) (links []string) {
	for _, entry := range list(folder) {
		if entry.Type() == fs.ModeSymlink {
			links = append(links, path.Join(folder, entry.Name()))
		}
	}
	return links
}

// guardLoaded guards what a repository's settings and hooks name. A relative name counts in each of its worktrees too.
func (g *guardBinder) guardLoaded(entry Rule, r *gitPlaces) (err error) {
	for _, file := range r.loadedFiles() {
		if g.isWritable(g.links.Resolve(file.path)) || glob.Within(file.path, r.top) {
			err = cmp.Or(err, g.guard(entry, file.path))
		}
		for _, name := range file.anywhere {
			g.mark(entry, guardedName, glob.Escape(name))
		}
	}
	return err
}
