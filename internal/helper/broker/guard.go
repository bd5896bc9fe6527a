package broker

import (
	"errors"
	"hash/fnv"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/git/hooks"
	"github.com/agentd/agentd/policy"
)

// A guarded file gets its content only from the broker, as a copy of what that has judged. The policy knows the names
// that may be guarded. What one means to git depends on the folder around it, which is found out here.
//
// One invariant makes that enough: every git folder that the sandbox can write has judged settings and hooks. A folder
// becomes a git folder when it has both objects and refs, so those names are guarded too, and the second is made only
// once the rest has been judged. All calls on such names take one lock, which a user's brokers share.
//
//	guardcalls.go   what each call may do to a guarded name
//	content.go      what a guarded file may hold; pointers.go for those that name a folder, committed.go for checkouts
//	staging.go      writing in place; putback.go for a checkout that is refused
//	guardtraps.go   the traps, and those of the lsm engine

// purpose is what a guarded name stands for where it is.
type purpose int

const (
	// unguarded leaves the call to the policy's other rules.
	unguarded purpose = iota
	// ordinary means nothing to git here, and may be changed like any other while the lock is held.
	ordinary
	// lastPart is the objects or refs that its folder lacks to be a git folder.
	lastPart
	hooksFolder
	// linkProbe may be the symlink by which `git init` tries them out.
	linkProbe

	// These are judged by their content.
	gitSettings
	hook
	dotGit
	commonDir
	// backPointer names a linked worktree's .git.
	backPointer
	alternates
	autoloaded
	// strayCommonDir would make its folder a git folder with another's settings. A folder of that name is harmless.
	strayCommonDir
	// forbidden has no harmless content.
	forbidden
)

// guard is the guard on one place.
type guard struct {
	policy.GuardedFile
	purpose purpose
	// hook is the path of one from its hooks folder.
	hook string
}

func (g guard) judgesContent() bool { return g.purpose >= gitSettings }

// takesOnlyNewFolders reports whether nothing else may arrive at the name unjudged.
func (g guard) takesOnlyNewFolders() bool { return g.purpose == hooksFolder || g.judgesContent() }

// keepsItsFolder reports whether a folder at the name holds guarded files, which a move would set free.
func (g guard) keepsItsFolder() bool {
	return g.purpose == hooksFolder || g.purpose == hook || g.purpose == dotGit || g.purpose == autoloaded
}

// guardOf finds out how a place is guarded. If that depends on its folder, it first takes the lock and looks again.
func (c *call) guardOf(p *place) (guard, error) {
	if c.policy.AuditOnly {
		return guard{}, nil
	}
	return c.guardAsWritten(p)
}

func (c *call) guardAsWritten(p *place) (g guard, err error) {
	if p.path == "" || !c.guards {
		return g, nil
	}
	g.GuardedFile = c.policy.Guard(p.path)
	switch {
	case g.Guarded == policy.Unguarded:
		return g, nil
	case p.dir == noFD || p.isDots(): // it was reached through a descriptor
		g.purpose = forbidden
		return g, nil
	case g.Guarded == policy.Autoloaded:
		g.purpose = autoloaded
		return g, nil
	}
	if err := c.lockGuards(p.dir); err != nil {
		return g, err
	}
	p.fd = noFD
	if err := c.look(p); err != nil {
		return g, err
	}
	err = c.findPurpose(p, &g)
	return g, err
}

// lockGuards comes before any lock on a name. A file system that hangs holds up only its own guarded names.
func (c *call) lockGuards(dir int) error {
	if c.guardLock.held {
		return nil
	}
	stat, err := statMount(dir)
	if err != nil {
		return err
	}
	key := [...]uint32{c.uid, stat.Dev_major, stat.Dev_minor}
	hash := fnv.New64a()
	hash.Write(memory(&key))
	return c.lockIn(&c.guardLock, nameLock{offset: int64(hash.Sum64() >> 2)})
}

// lockIfGuarded is for a call that will lock a name before it asks guardOf.
func (c *call) lockIfGuarded(places ...*place) error {
	for _, p := range places {
		if c.guards && c.policy.Guard(p.path).Guarded != policy.Unguarded {
			return c.lockGuards(p.dir)
		}
	}
	return nil
}

func baseName(name string) string { return strings.ToLower(path.Base(name)) }

func (c *call) findPurpose(p *place, g *guard) (err error) {
	name, folder := baseName(p.path), path.Dir(p.path)
	g.purpose = ordinary
	if g.Guarded == policy.GitHook || slices.Contains(hooks.Names, name) {
		g.hook, err = c.hookName(p, g.Guarded == policy.GitHook)
	}
	_, inGit, _ := strings.Cut(folder, "/.git/")
	inWorktreeEntry := g.InGit && baseName(path.Dir(folder)) == "worktrees" && !strings.Contains("/"+inGit, "/refs/")
	switch {
	case g.hook != "":
		g.purpose = hook
	case g.Guarded == policy.GitHook && slices.Contains([]string{"branches", "remotes"}, baseName(folder)):
		g.purpose = forbidden // remotes, as git first kept them
	case g.Guarded == policy.GitHook && strings.HasPrefix(name, "ref_migration."):
		g.purpose = forbidden // `git refs migrate` would remove the refs, and then fail to move their new folder in
	case name == ".git":
		g.purpose = dotGit
	case name == "config.worktree", name == "config" && isGitFolder(p.dir, folder):
		g.purpose = gitSettings
	case name == "hooks" && isGitFolder(p.dir, folder):
		g.purpose = hooksFolder
	case name == "commondir" && inWorktreeEntry:
		g.purpose = commonDir
	case name == "commondir" && (g.InGit || isGitFolder(p.dir, folder) || hasEntry(p.dir, "HEAD")):
		g.purpose = forbidden
	case path.Base(p.path) == "HEAD" && !p.exists() && hasEntry(p.dir, "commondir"): // the two make a git folder
		g.purpose = forbidden
	case name == "commondir" && baseName(folder) != "node_modules": // there it is a package, or pnpm's link to that
		g.purpose = strayCommonDir
	case name == "gitdir" && inWorktreeEntry:
		g.purpose = backPointer
	case name == "alternates" && baseName(path.Dir(folder)) == "objects":
		g.purpose = alternates
	case name == "objects" && hasEntry(p.dir, "refs"), name == "refs" && hasEntry(p.dir, "objects"):
		if !isGitFolder(p.dir, folder) {
			g.purpose = lastPart
		}
	case g.Guarded == policy.GitName && name[0] == 't':
		g.purpose = linkProbe
	}
	return err
}

// hookName returns the path of p from the hooks of a git folder, or "" if it does not lie there. It climbs by
// descriptors, since the sandbox can move the repository meanwhile.
func (c *call) hookName(p *place, atAnyDepth bool) (string, error) {
	folder, err := c.pathOf(p.dir)
	name := path.Base(p.path)
	for dir := p.dir; err == nil && folder != "/" && baseName(folder) != ".git"; folder = path.Dir(folder) {
		isHooks := baseName(folder) == "hooks"
		if !isHooks && !atAnyDepth {
			break
		}
		dir, err = c.keep(unix.Openat(dir, "..", pathOnly, 0))
		if err == nil && isHooks && isGitFolder(dir, path.Dir(folder)) {
			return name, nil
		}
		if !atAnyDepth {
			break
		}
		name = path.Join(path.Base(folder), name)
	}
	return "", err
}

// isGitFolder does not ask for a HEAD, which a folder that worktrees share can do without.
func isGitFolder(dir int, name string) bool {
	return baseName(name) == ".git" || hasEntry(dir, "objects") && hasEntry(dir, "refs")
}

// hasEntry is true in doubt.
func hasEntry(dir int, entry string) bool {
	var stat unix.Stat_t
	return !errors.Is(unix.Fstatat(dir, entry, &stat, unix.AT_SYMLINK_NOFOLLOW), unix.ENOENT)
}

// passGuards has the rest of the call judged by the policy's other rules.
func (c *call) passGuards() { c.inForce = &inForce{c.policy.Judged(), c.hidden} }

// isGit reports whether the caller looks like git or one of its helpers. Any program can, so this only decides who is
// refused at once, and who once the content is known.
func (c *call) isGit() bool {
	t, err := c.identify()
	return err == nil && (path.Base(t.exe) == "git" || strings.HasPrefix(path.Base(t.exe), "git-"))
}
