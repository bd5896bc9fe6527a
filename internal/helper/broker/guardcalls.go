package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/git/history"
	"github.com/agentd/agentd/internal/git/hooks"
	"github.com/agentd/agentd/internal/helper/guards"
	"github.com/agentd/agentd/policy"
)

const errGuarded = guards.Objection("")

func objectf(format string, args ...any) error { return guards.Objection(fmt.Sprintf(format, args...)) }

// prefixed puts a sentence before an objection, and leaves any other error as it is.
func prefixed(sentence string, err error) error {
	if why, objects := errors.AsType[guards.Objection](err); objects {
		return errors.Join(objectf("%s %s", sentence, why), err)
	}
	return err
}

// refuseGuarded records err if it is an objection, and returns the error for the caller.
func (c *call) refuseGuarded(err error, op policy.Op, p *place, action audit.Action, g guard) error {
	why, objects := errors.AsType[guards.Objection](err)
	if !objects {
		return err
	}
	facts := verdict.File(op, p.path, action, g.Refusal(string(why)))
	facts.Quiet = facts.Quiet || errors.Is(err, errHostRefused)
	c.record(facts)
	return unix.EACCES
}

// arrival is what a call puts at a name, other than judged content.
type arrival struct {
	kind fs.FileMode
	// target is a new symlink's. moved says that the file has had another name.
	target string
	moved  bool
}

func (a arrival) isNewFolder() bool { return a.kind == fs.ModeDir && !a.moved }

// admit passes the guards for something that takes a guarded name, or says why not. Where it does neither, the policy
// refuses the call, with a reason that says more.
func (c *call) admit(p *place, g guard, a arrival) (err error) {
	isLink, isFolder := a.kind == fs.ModeSymlink, a.kind == fs.ModeDir
	switch {
	case isLink && (g.purpose == guards.Autoloaded || g.purpose == guards.Unguarded && g.OnTheWay):
		if !a.moved && c.isGit() && c.mayRestore(p.path, history.Symlink, a.target) {
			c.passGuards()
		}
		return nil
	case g.purpose == guards.Unguarded, g.purpose == guards.Autoloaded && (!a.isNewFolder() || !c.isGit()):
		return nil
	case g.purpose == guards.LastPart:
		err = c.adoptFolder(p)
	case g.purpose == guards.LinkProbe && (isLink && a.target != "testing" || isFolder && a.moved):
		err = guards.Objection("git would follow a symlink in its own folder to any file.")
	case g.purpose == guards.StrayCommonDir && isFolder:
	case g.purpose == guards.Forbidden, g.takesOnlyNewFolders() && !a.isNewFolder():
		err = errGuarded
	}
	if err == nil {
		c.passGuards()
	}
	return err
}

// guardCreation is for mkdir, mknod and symlink.
func (c *call) guardCreation(p *place, action audit.Action, a arrival) error {
	g, err := c.guardOf(p)
	if err == nil && !p.exists() {
		err = c.admit(p, g, a)
	}
	return c.refuseGuarded(err, policy.Write, p, action, g)
}

// guardWriting is for an open or a truncate. If the guard judges content, the file itself must not be changed.
func (c *call) guardWriting(p *place) (guard, error) {
	g, err := c.guardOf(p)
	switch {
	case err != nil || g.judgesContent() || g.purpose == guards.Unguarded:
	case !p.exists():
		err = c.admit(p, g, arrival{})
	default:
		c.passGuards()
	}
	if !g.judgesContent() && p.exists() && !p.is(unix.S_IFREG) { // its open may wait; see checkHeld
		c.guardLock.unlock()
	}
	return g, c.refuseGuarded(err, policy.Write, p, "", g)
}

// guardRemoval is for unlink and rmdir.
func (c *call) guardRemoval(p *place) error {
	g, err := c.guardOf(p)
	if err == nil && !p.exists() {
		return unix.ENOENT
	}
	if err == nil {
		err = c.letGo(p, g)
	}
	return c.refuseGuarded(err, policy.Delete, p, "", g)
}

// letGo lets a guarded name go if the sandbox could have made what it holds, or if a commit has it.
func (c *call) letGo(p *place, g guard) (err error) {
	switch {
	case g.purpose == guards.Unguarded && (!g.OnTheWay || !p.is(unix.S_IFLNK)):
		return nil
	case p.is(unix.S_IFDIR): // which goes only if it is empty
	case g.purpose == guards.Unguarded, g.purpose == guards.Autoloaded:
		if !c.noteIfTracked(p) && !c.isCopyOfTracked(p) {
			return nil // the policy's own verdict says more
		}
	case g.purpose == guards.Settings, g.purpose == guards.Hook:
		err = c.judgeLoss(p, g)
	case g.purpose == guards.HooksFolder, g.purpose == guards.Forbidden:
		err = errGuarded
	}
	if err == nil {
		c.passGuards()
	}
	return err
}

// takesContentOf reports whether a rename or a link from a place is made by judging and copying the content.
func (g guard) takesContentOf(from *place) bool {
	return g.judgesContent() && g.purpose != guards.Forbidden && from.is(unix.S_IFREG)
}

// guardRename returns the new name's guard.
func (c *call) guardRename(from, to *place, exchange bool) (guard, error) {
	if c.policy.AuditOnly {
		c.auditSettings(from, to)
		return guard{}, nil
	}
	target, err := c.guardMove(from, to, audit.Rename)
	if err != nil || !exchange {
		return target, err
	}
	source, err := c.guardMove(to, from, audit.Rename)
	if err == nil && (target.takesContentOf(from) || source.takesContentOf(to)) {
		err = unix.EINVAL // as from a file system that cannot exchange
	}
	return target, err
}

// guardMove judges both names of a rename or a link, but for any content, and returns the new name's guard.
func (c *call) guardMove(from, to *place, action audit.Action) (guard, error) {
	source, err := c.guardOf(from)
	if err != nil {
		return guard{}, err
	}
	target, err := c.guardOf(to)
	if err == nil && !from.exists() {
		err = unix.ENOENT
	}
	if err == nil {
		err = c.guardDeparture(from, to, source, action)
	}
	// Once one name's guard has been passed, the policy no longer refuses for the other's.
	switch {
	case err != nil:
	case target.takesContentOf(from):
		c.passGuards()
	case target.OnTheWay && from.is(unix.S_IFDIR) && !to.exists(): // each file of a copy is judged
		return target, c.refuseMove(policy.Move{Decision: target.Refusal(""), CopyInstead: true}, action, from, to)
	case target.purpose == guards.Autoloaded,
		target.OnTheWay && (from.kind()|to.kind())&(fs.ModeDir|fs.ModeSymlink) != 0:
		err = errGuarded
	default:
		err = c.admit(to, target, arrival{kind: from.kind(), moved: true})
	}
	return target, c.refuseGuarded(err, policy.Write, to, action, target)
}

// guardDeparture is for the old name of a rename or a link. Under another name the file could be changed freely.
func (c *call) guardDeparture(from, to *place, g guard, action audit.Action) (err error) {
	isFolder := from.is(unix.S_IFDIR)
	switch {
	case action == audit.Link && g.judgesContent():
		return c.refuseMove(policy.Move{Decision: g.Refusal(""), AtSource: true, CopyInstead: true}, action, from, to)
	case g.purpose == guards.Autoloaded, g.OnTheWay && (isFolder || from.is(unix.S_IFLNK)):
		err = errGuarded
	case isFolder && g.keepsItsFolder():
		err = errGuarded
	default:
		err = c.letGo(from, g)
	}
	return c.refuseGuarded(err, policy.Delete, from, action, g)
}

// adoptFolder judges the settings and the hooks of the folder that p is about to make a git folder. They are replaced
// by copies, since the sandbox may have them open, or have other names for them.
func (c *call) adoptFolder(p *place) error {
	folder := place{fd: p.dir, path: path.Dir(p.path)}
	err := c.adoptFile(folder, "config", guards.Settings)
	folder.enter("hooks", false)
	if err == nil {
		err = c.look(&folder)
	}
	if err == nil && folder.is(unix.S_IFLNK) && c.policy.Guard(folder.path).Guarded != policy.Unguarded {
		err = guards.Objection("Its hooks are a symlink.")
	}
	for _, name := range hooks.Names {
		if err == nil && folder.is(unix.S_IFDIR) {
			err = c.adoptFile(folder, name, guards.Hook)
		}
	}
	return prefixed("With this, git would take the folder for a repository, so its files were judged.", err)
}

func (c *call) adoptFile(file place, entry string, purpose guards.Purpose) error {
	file.enter(entry, false)
	g := guard{c.policy.Guard(file.path), purpose, entry}
	err := c.look(&file)
	if err != nil || !file.exists() || file.is(unix.S_IFDIR) || g.Guarded == policy.Unguarded {
		return err
	}
	wanted, err := c.readFile(&file, g)
	if err != nil {
		return err
	}
	asNew := file
	asNew.fd = noFD
	if g.Guarded != policy.Autoloaded { // or it has been judged already
		wanted, err = c.judgeContent(&asNew, g, wanted)
	}
	if errors.Is(err, errGuarded) {
		return objectf("It has the hook %s.", entry)
	}
	if err != nil {
		return err
	}
	return c.putCopy(&file, wanted)
}

// moveContent is a rename or a link whose new name is judged by its content, and which the other rules allow.
func (c *call) moveContent(from, to *place, g guard, action audit.Action) error {
	source, _ := statMount(from.fd)
	target, _ := statMount(to.dir)
	if source.Mnt_id != target.Mnt_id {
		return unix.EXDEV
	}
	if to.exists() && sameFile(&from.stat, &to.stat) { // such a rename does nothing
		return nil
	}
	wanted, err := c.readFile(from, g)
	if err == nil && action == audit.Rename {
		err = checkWritable(from.dir)
	}
	if err == nil {
		err = c.replaceJudged(to, g, wanted)
	}
	if err != nil || action == audit.Link {
		return c.refuseGuarded(err, policy.Write, to, action, g)
	}
	return c.links.removing(from, func() error { return unix.Unlinkat(from.dir, from.entry, 0) })
}

// auditSettings records what an audit-only sandbox would have been refused, if a rename replaces git's settings.
func (c *call) auditSettings(from, to *place) {
	g, err := c.guardAsWritten(to)
	if err != nil || g.purpose != guards.Settings || !from.is(unix.S_IFREG) {
		return
	}
	wanted, err := c.readFile(from, g)
	if err == nil {
		_, err = c.judgeContent(to, g, wanted)
	}
	if why, objects := errors.AsType[guards.Objection](err); objects {
		d := g.Refusal(string(why))
		d.Allowed, d.Waived = true, true
		c.record(verdict.MovedIn(audit.Rename, from.path, to.path, d))
	}
}
