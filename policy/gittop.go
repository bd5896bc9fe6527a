package policy

import (
	"path"
	"slices"
	"syscall"

	"github.com/agentd/agentd/internal/match/glob"
)

// topFinder finds the repositories that folders lie in.
type topFinder struct {
	uid uint32
	// homes are resolved.
	homes []string
	tops  map[string]string
}

func newTopFinder(site Site, links glob.Links) *topFinder {
	homes := []string{links.Resolve(site.Home), links.Resolve(site.AccountHome)}
	return &topFinder{uid: site.UID, homes: homes, tops: map[string]string{}}
}

// topOf returns the top of the repository that a resolved folder is or lies in, or "".
func (f *topFinder) topOf(folder string) string {
	var stat syscall.Stat_t
	if syscall.Stat(path.Join(folder, ".git"), &stat) == nil {
		return folder
	}
	if syscall.Stat(folder, &stat) != nil {
		return ""
	}
	return f.above(path.Dir(folder), stat.Dev)
}

// above stops where git does: at another file system, and at another user's repository. It also stops at the home
// folder and the temporary ones, which hold more than a project.
func (f *topFinder) above(folder string, device uint64) string {
	top, known := f.tops[folder]
	if known {
		return top
	}
	holds := func(home string) bool { return glob.Within(home, folder) }
	var stat, dot syscall.Stat_t
	switch {
	case folder == "/" || slices.ContainsFunc(f.homes, holds) || slices.Contains(TemporaryFolders, folder):
	case syscall.Stat(folder, &stat) != nil || stat.Dev != device:
	case syscall.Lstat(path.Join(folder, ".git"), &dot) != nil:
		top = f.above(path.Dir(folder), device)
	case stat.Uid == f.uid && dot.Uid == f.uid:
		top = folder
	}
	f.tops[folder] = top
	return top
}

// top returns that of the workspace's repository, or else the workspace.
func (b *binder) top() string {
	if top := b.gitPlaces().top; top != "" {
		return top
	}
	return b.site.Workspace
}

func (b *binder) gitPlaces() *gitPlaces {
	switch {
	case b.git != nil:
	case b.startedByRelease(): // which looked no further, and the kernel has fixed what the sandbox may read
		b.git = findGitAt(b.site, b.site.Workspace)
	default:
		b.git = findGit(b.site)
	}
	return b.git
}
