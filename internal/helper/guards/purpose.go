// Package guards says what a guarded name stands for, and what it may hold. The broker asks at each change, and
// `agentctl apply` again for what a draft holds.
package guards

import (
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/git/hooks"
	"github.com/agentd/agentd/policy"
)

// Purpose is what a guarded name stands for where it is.
type Purpose int

// The purposes. Those from Settings on are judged by their content.
const (
	// Unguarded leaves a change to the policy's other rules.
	Unguarded Purpose = iota
	// Ordinary means nothing to git here.
	Ordinary
	// LastPart is the objects or refs that its folder lacks to be a git folder.
	LastPart
	HooksFolder
	// LinkProbe may be the symlink by which `git init` tries them out.
	LinkProbe

	Settings
	Hook
	DotGit
	CommonDir
	// BackPointer names a linked worktree's .git.
	BackPointer
	Alternates
	Autoloaded
	// StrayCommonDir would make its folder a git folder with another's settings. A folder of that name is harmless.
	StrayCommonDir
	// Forbidden has no harmless content.
	Forbidden
)

// Folder is the one that a guarded name lies in, or one above that.
type Folder interface {
	// Has is true in doubt.
	Has(entry string) bool
	Path() (string, error)
	Above() (Folder, error)
}

// Name is a resolved path that the policy takes for one of git's.
type Name struct {
	policy.GuardedFile
	Path   string
	Exists bool
	In     Folder
}

// BaseName returns the last part of a path, as a file system that ignores case would take it.
func BaseName(name string) string { return strings.ToLower(path.Base(name)) }

// Purpose also returns the path of a hook from its folder of hooks.
func (n Name) Purpose() (_ Purpose, hook string, err error) {
	name, folder := BaseName(n.Path), path.Dir(n.Path)
	if n.Guarded == policy.GitHook || slices.Contains(hooks.Names, name) {
		hook, err = n.hookName()
	}
	_, inGit, _ := strings.Cut(folder, "/.git/")
	inWorktreeEntry := n.InGit && BaseName(path.Dir(folder)) == "worktrees" && !strings.Contains("/"+inGit, "/refs/")
	purpose := Ordinary
	switch {
	case hook != "":
		purpose = Hook
	case n.Guarded == policy.GitHook && slices.Contains([]string{"branches", "remotes"}, BaseName(folder)):
		purpose = Forbidden // remotes, as git first kept them
	case n.Guarded == policy.GitHook && strings.HasPrefix(name, "ref_migration."):
		purpose = Forbidden // `git refs migrate` would remove the refs, and then fail to move their new folder in
	case name == ".git":
		purpose = DotGit
	case name == "config.worktree", name == "config" && IsGitFolder(n.In, folder):
		purpose = Settings
	case name == "hooks" && IsGitFolder(n.In, folder):
		purpose = HooksFolder
	case name == "commondir" && inWorktreeEntry:
		purpose = CommonDir
	case name == "commondir" && (n.InGit || IsGitFolder(n.In, folder) || n.In.Has("HEAD")):
		purpose = Forbidden
	case path.Base(n.Path) == "HEAD" && !n.Exists && n.In.Has("commondir"): // the two make a git folder
		purpose = Forbidden
	case name == "commondir" && BaseName(folder) != "node_modules": // there it is a package, or pnpm's link to that
		purpose = StrayCommonDir
	case name == "gitdir" && inWorktreeEntry:
		purpose = BackPointer
	case name == "alternates" && BaseName(path.Dir(folder)) == "objects":
		purpose = Alternates
	case name == "objects" && n.In.Has("refs"), name == "refs" && n.In.Has("objects"):
		if !IsGitFolder(n.In, folder) {
			purpose = LastPart
		}
	case n.Guarded == policy.GitName && name[0] == 't':
		purpose = LinkProbe
	}
	return purpose, hook, err
}

// hookName returns the path of n from the hooks of a git folder, or "" if it does not lie there.
func (n Name) hookName() (string, error) {
	atAnyDepth := n.Guarded == policy.GitHook
	folder, err := n.In.Path()
	name := path.Base(n.Path)
	for dir := n.In; err == nil && folder != "/" && BaseName(folder) != ".git"; folder = path.Dir(folder) {
		isHooks := BaseName(folder) == "hooks"
		if !isHooks && !atAnyDepth {
			break
		}
		dir, err = dir.Above()
		if err == nil && isHooks && IsGitFolder(dir, path.Dir(folder)) {
			return name, nil
		}
		if !atAnyDepth {
			break
		}
		name = path.Join(path.Base(folder), name)
	}
	return "", err
}

// IsGitFolder does not ask for a HEAD, which a folder that worktrees share can do without.
func IsGitFolder(f Folder, name string) bool {
	return BaseName(name) == ".git" || f.Has("objects") && f.Has("refs")
}
