package broker

import (
	"errors"
	"math"
	"path"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/policy"
)

// A file with a hard link that the sandbox did not make may have that other name anywhere, as in a package manager's
// store. So only its times are ever changed. Otherwise the name gets a copy first, as from an editor that saves it.
//
// A count of one link shows that there is no other only while the file's own name is there. So the name is locked for
// that verdict, and for its removal.

// wholeFile is the size of a copy that keeps all of the content.
const wholeFile = math.MaxInt64

// guardsContent is false for the view's own files, and for one that the policy names by itself.
func (c *call) guardsContent(p *place) bool {
	return p.path != "" && !c.policy.AuditOnly && !c.policy.OnOwnMount(p.path) &&
		c.policy.File(policy.Write, path.Dir(p.path)).Allowed
}

// lockAndLook locks the name that p was reached by, and any more, and then finds what it refers to.
func (c *call) lockAndLook(p *place, shared bool, more ...nameLock) error {
	lock, _, err := lockFor(p.dir, p.entry)
	if err != nil {
		return err
	}
	lock.shared = shared
	if err := c.lock(append(more, lock)...); err != nil {
		return err
	}
	p.fd = noFD
	return c.look(p)
}

// hasOthersName is for a place whose name is locked.
func (c *call) hasOthersName(p *place) bool {
	return p.is(unix.S_IFREG) && p.stat.Nlink > 1 && !c.links.accountFor(p)
}

// isOwnContent reports whether a regular file is known to have no name of another's. It leaves no lock held.
func (c *call) isOwnContent(p *place) bool {
	if p.stat.Nlink == 0 || c.links.accountFor(p) {
		return true
	}
	defer c.locks.unlock()
	named := *p
	var err error
	if p.dir == noFD {
		named, err = c.walk(name{p.path, unix.AT_FDCWD}, inFolder, &trail{}) // name by name, as it may be long
	}
	if err == nil {
		err = c.lockAndLook(&named, true)
	}
	return err == nil && named.exists() && sameFile(&named.stat, &p.stat) && named.stat.Nlink == 1
}

// holdName keeps any sandbox from putting another regular file at a place that is about to be changed. It holds nothing
// for a file whose open may wait for another process.
func (c *call) holdName(p *place) error {
	isFit := func() bool { return !p.exists() || p.is(unix.S_IFREG) }
	if p.dir == noFD || p.isDots() || !isFit() || !c.guardsContent(p) {
		return nil
	}
	err := c.lockAndLook(p, true)
	if !isFit() {
		c.locks.unlock()
	}
	return err
}

// checkHeld refuses a regular file that has taken the place of one that holdName let go.
func (c *call) checkHeld(file opened, p *place) error {
	if !p.exists() || p.is(unix.S_IFREG) || !c.guardsContent(p) {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Fstat(file.fd, &stat); err != nil || stat.Mode&unix.S_IFMT == unix.S_IFREG {
		return unix.EAGAIN
	}
	return nil
}

// ownContent makes sure that a change of the file at p, which holdName has seen, reaches no name of another's. The
// change keeps size bytes at most.
func (c *call) ownContent(p *place, size int64) error {
	if !c.isShared(p) {
		return nil
	}
	err := errNoCopy
	if p.dir != noFD && c.policy.Remove(p.path, 0).Allowed {
		err = c.replaceByCopy(p, size)
	}
	if errors.Is(err, errNoCopy) {
		return c.refuse(policy.Write, p.path, "", verdict.OtherName)
	}
	return err
}

// ownForWriting is ownContent, after the error that the file's mode would give.
func (c *call) ownForWriting(p *place, size int64) error {
	if !c.isShared(p) {
		return nil
	}
	if err := checkWritable(p.fd); err != nil {
		return err
	}
	return c.ownContent(p, size)
}

func (c *call) isShared(p *place) bool {
	if p.dir != noFD {
		return c.hasOthersName(p) && c.guardsContent(p)
	}
	return p.is(unix.S_IFREG) && c.guardsContent(p) && !c.isOwnContent(p)
}

// lockForRemoval is for a name that is no folder's.
func (c *call) lockForRemoval(p *place) error {
	if c.links.isEmpty() {
		return c.lockEntry(p)
	}
	return c.lockAndLook(p, false) // to forget the right file's name
}
