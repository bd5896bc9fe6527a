package broker

import (
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/policy"
)

func (c *call) fetchName(a at) (n name, err error) {
	err = c.fetch(func(f *fetcher) {
		n = f.name(a, 0)
		f.caller()
	})
	return n, err
}

// fetchNames is for a rename or a link. The flags are those of the old name.
func (c *call) fetchNames(a, b at, flags int) (oldName, newName name, err error) {
	err = c.fetch(func(f *fetcher) {
		oldName, newName = f.name(a, flags), f.name(b, 0)
		f.caller()
	})
	return oldName, newName, err
}

// create has do make a new name, if that is free and the policy allows it. Only a symlink has a target.
func (c *call) create(n name, kind fs.FileMode, action audit.Action, target string, do func(*place) error) error {
	p, err := c.resolve(n, asEntry)
	if err == nil && !p.exists() {
		err = c.guardCreation(&p, action, arrival{kind: kind, target: target})
	}
	if err != nil {
		return err
	}
	if p.exists() {
		return unix.EEXIST
	}
	d := c.policy.Create(p.path, kind)
	describe := func() audit.Facts {
		if action == audit.NewSymlink {
			return verdict.Symlink(p.path, target, d)
		}
		return verdict.File(policy.Write, p.path, action, d)
	}
	if !d.Allowed {
		c.record(describe())
		return unix.EACCES
	}
	if err := c.lockEntry(&p); err != nil {
		return err
	}
	err = do(&p)
	if err == nil && c.audits(policy.Write, p.path, d) {
		c.record(describe())
	}
	return err
}

func (c *call) mkdir(a at, mode uint32) error {
	n, err := c.fetchName(a)
	if err != nil {
		return err
	}
	return c.create(n, fs.ModeDir, audit.NewFolder, "", func(p *place) error {
		if err := c.adoptUmask(); err != nil {
			return err
		}
		return unix.Mkdirat(p.dir, p.entry, mode)
	})
}

// mknod makes no devices, since the broker lacks the capability.
func (c *call) mknod(a at, mode uint32, device int) error {
	n, err := c.fetchName(a)
	if err != nil {
		return err
	}
	return c.create(n, 0, audit.NewSpecialFile, "", func(p *place) error {
		if err := c.adoptUmask(); err != nil {
			return err
		}
		if err := c.checkMode(p.path, mode); err != nil {
			return err
		}
		return unix.Mknodat(p.dir, p.entry, mode, device)
	})
}

func (c *call) symlink(a at) error {
	var target string
	var n name
	if err := c.fetch(func(f *fetcher) { target, n = f.string(c.Args[0]), f.name(a, 0) }); err != nil {
		return err
	}
	if target == "" {
		return unix.ENOENT
	}
	return c.create(n, fs.ModeSymlink, audit.NewSymlink, target, func(p *place) error {
		return unix.Symlinkat(target, p.dir, p.entry)
	})
}

func (c *call) unlink(a at, flags int) error {
	if flags&^unix.AT_REMOVEDIR != 0 {
		return unix.EINVAL
	}
	n, err := c.fetchName(a)
	if err != nil {
		return err
	}
	p, err := c.resolveExisting(n, asEntry)
	if err != nil {
		return err
	}
	if p.isDots() {
		return unix.Unlinkat(p.dir, p.entry, flags) // for its error
	}
	return c.remove(&p, flags)
}

func (c *call) remove(p *place, flags int) error {
	if err := c.guardRemoval(p); err != nil {
		return err
	}
	d, err := c.judgeRemoval(p)
	if err == nil && flags == 0 {
		err = c.lockForRemoval(p)
	}
	if err != nil {
		return err
	}
	err = c.links.removing(p, func() error { return unix.Unlinkat(p.dir, p.entry, flags) })
	return c.report(err, policy.Delete, p.path, "", d)
}

func (c *call) judgeRemoval(p *place) (policy.Decision, error) {
	d := c.policy.Remove(p.path, p.kind())
	if !d.Allowed {
		return d, c.refuse(policy.Delete, p.path, "", d)
	}
	return d, c.checkStays(p)
}

// checkStays refuses to remove or move what must stay although the policy would let it go.
func (c *call) checkStays(p *place) error {
	if c.isSharedDevice(p) {
		return c.refuse(policy.Delete, p.path, "", verdict.SharedDevice)
	}
	return c.checkAllowedRoot(p)
}

// isSharedDevice reports whether p is a device that root may write to, but that the whole host would miss.
func (c *call) isSharedDevice(p *place) bool {
	return c.uid == 0 && (p.is(unix.S_IFCHR) || p.is(unix.S_IFBLK)) && !strings.HasPrefix(p.path, "/dev/pts/")
}

func (c *call) rename(a, b at, flags int) error {
	const known = unix.RENAME_EXCHANGE | unix.RENAME_NOREPLACE | unix.RENAME_WHITEOUT
	exchange, noReplace := flags&unix.RENAME_EXCHANGE != 0, flags&unix.RENAME_NOREPLACE != 0
	if flags&^known != 0 || exchange && flags != unix.RENAME_EXCHANGE {
		return unix.EINVAL
	}
	oldName, newName, err := c.fetchNames(a, b, 0)
	if err != nil {
		return err
	}
	from, to, err := c.lockBoth(oldName, newName)
	switch {
	case err != nil:
		return err
	case from.isDots() || to.isDots():
		return renameAt(&from, &to, flags) // for its error
	case !from.exists(), exchange && !to.exists():
		return unix.ENOENT
	case noReplace && to.exists():
		return unix.EEXIST
	}
	target, err := c.guardRename(&from, &to, exchange)
	if err != nil {
		return err
	}
	d, err := c.judgeRename(&from, &to)
	if err == nil && exchange {
		_, err = c.judgeRename(&to, &from)
	} else if err == nil && to.exists() {
		var removal policy.Decision
		removal, err = c.judgeRemoval(&to)
		if removal.Waived && !d.Waived {
			d = removal
		}
	}
	if err != nil {
		return err
	}
	if target.takesContentOf(&from) {
		err = c.moveContent(&from, &to, target, audit.Rename)
	} else {
		err = c.links.moving(&from, &to, exchange, func() error { return c.move(&from, &to, flags) })
	}
	if err != nil {
		return err
	}
	if removal := c.policy.File(policy.Delete, from.path); c.audits(policy.Delete, from.path, removal) {
		c.record(verdict.MovedAway(audit.Rename, from.path, to.path, removal))
	}
	if c.audits(policy.Write, to.path, d) {
		c.record(verdict.MovedIn(audit.Rename, from.path, to.path, d))
	}
	return nil
}

func renameAt(from, to *place, flags int) error {
	return unix.Renameat2(from.dir, from.entry, to.dir, to.entry, uint(flags))
}

// move makes a rename that has been allowed.
func (c *call) move(from, to *place, flags int) error {
	switch {
	case to.exists() && flags&unix.RENAME_EXCHANGE == 0 && !sameFile(&from.stat, &to.stat):
		return c.links.removing(to, func() error { return renameAt(from, to, flags) })
	case to.exists() || c.policy.File(policy.Delete, to.path).Allowed:
		return renameAt(from, to, flags)
	}
	err := renameAt(from, to, flags|unix.RENAME_NOREPLACE) // a file could appear there meanwhile
	if errors.Is(err, unix.EINVAL) {
		return renameAt(from, to, flags) // NFS lacks the flag
	}
	return err
}

// lockBoth resolves the names of a rename, and keeps them as they are until the call is over.
func (c *call) lockBoth(oldName, newName name) (from, to place, err error) {
	if from, err = c.resolve(oldName, inFolder); err != nil {
		return from, to, err
	}
	to, err = c.resolve(newName, inFolder)
	if err != nil || from.isDots() || to.isDots() {
		if errors.Is(c.look(&from), unix.EACCES) { // the kernel would not have come as far as the second name
			err = unix.EACCES
		}
		return from, to, err
	}
	if err := c.lockIfGuarded(&from, &to); err != nil {
		return from, to, err
	}
	source, sourceMount, err := lockFor(from.dir, from.entry)
	if err != nil {
		return from, to, err
	}
	target, targetMount, err := lockFor(to.dir, to.entry)
	// Nothing moves between mounts, and one that hangs must not hold up a name on the other.
	if err == nil && sourceMount == targetMount {
		err = c.lock(source, target)
	}
	if err == nil {
		err = c.look(&from)
	}
	if err == nil {
		err = c.look(&to)
	}
	return from, to, err
}

func (c *call) judgeRename(from, to *place) (policy.Decision, error) {
	m := c.policy.Rename(from.path, to.path, from.kind())
	if !m.Allowed {
		return m.Decision, c.refuseMove(m, audit.Rename, from, to)
	}
	return m.Decision, c.checkStays(from)
}

// refuseMove gives EXDEV where a copy may work, since that is what makes mv and its like copy.
func (c *call) refuseMove(m policy.Move, action audit.Action, from, to *place) error {
	c.record(verdict.RefusedMove(m, action, from.path, to.path))
	if m.CopyInstead {
		return unix.EXDEV
	}
	return unix.EACCES
}

func (c *call) link(a, b at, flags int) error {
	if flags&^(unix.AT_SYMLINK_FOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return unix.EINVAL
	}
	oldName, newName, err := c.fetchNames(a, b, flags)
	if err != nil {
		return err
	}
	from, err := c.resolveExisting(oldName, followUnless(flags&unix.AT_SYMLINK_FOLLOW == 0))
	if err != nil {
		return err
	}
	to, err := c.resolve(newName, asEntry)
	switch {
	case err != nil:
		return err
	case to.exists():
		return unix.EEXIST
	case strings.HasSuffix(to.entry, "/"):
		return unix.ENOENT
	case from.path == "":
		return unix.EXDEV
	case from.is(unix.S_IFDIR):
		return unix.EPERM
	}
	target, err := c.guardMove(&from, &to, audit.Link)
	if err != nil {
		return err
	}
	if to.exists() { // by now
		return unix.EEXIST
	}
	m := c.policy.Link(from.path, to.path, from.kind())
	if !m.Allowed {
		return c.refuseMove(m, audit.Link, &from, &to)
	}
	if target.takesContentOf(&from) {
		return c.report(c.moveContent(&from, &to, target, audit.Link), policy.Write, to.path, audit.Link, m.Decision)
	}
	if from.is(unix.S_IFREG) && from.stat.Nlink == 1 && !c.policy.OnOwnMount(from.path) && c.isOwnContent(&from) {
		c.links.remember(&from, from.path)
	}
	if err := c.lockEntry(&to); err != nil {
		return err
	}
	err = c.links.adding(&from, &to, func() error {
		return unix.Linkat(unix.AT_FDCWD, from.link(), to.dir, to.entry, unix.AT_SYMLINK_FOLLOW)
	})
	if err == nil && c.audits(policy.Write, to.path, m.Decision) {
		c.record(verdict.MovedIn(audit.Link, from.path, to.path, m.Decision))
	}
	return err
}
