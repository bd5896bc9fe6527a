package broker

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/policy"
)

// A file with a hard link that the sandbox did not make may have that other name anywhere, as in a package manager's
// store. So its content is never changed: the name gets a copy first, as it would from an editor that saves it.
//
// A count of one link shows that there is no other only while the file's own name is there. So the name is locked for
// that verdict, and for its removal.

// maxOwnLinks bounds the files that are remembered. Any more are taken for another's, which is safe.
const maxOwnLinks = 1 << 16

// lifetimeID includes the birth of a file, since its number is given out again.
type lifetimeID struct {
	fileID
	born unix.StatxTimestamp
}

// ownLinks are the files to which the sandbox gave a second name while they had only one.
type ownLinks struct {
	mu    sync.Mutex
	files map[lifetimeID]bool
}

func lifetimeOf(p *place) lifetimeID {
	var stat unix.Statx_t
	_ = unix.Statx(p.fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_BTIME, &stat) // not all keep one
	return lifetimeID{fileID{p.stat.Dev, p.stat.Ino}, stat.Btime}
}

func (l *ownLinks) add(p *place) {
	id := lifetimeOf(p)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.files) < maxOwnLinks {
		l.files[id] = true
	}
}

func (l *ownLinks) has(p *place) bool {
	id := lifetimeOf(p)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.files[id]
}

// guardsContent is false for the view's own files, and for one that the policy names by itself.
func (c *call) guardsContent(p *place) bool {
	return p.path != "" && !c.policy.AuditOnly && !c.policy.Covered(p.path) &&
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
	return p.is(unix.S_IFREG) && p.stat.Nlink > 1 && !c.links.has(p)
}

// isOwnContent reports whether a regular file is known to have no name of another's. It leaves no lock held.
func (c *call) isOwnContent(p *place) bool {
	if p.stat.Nlink == 0 || c.links.has(p) {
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

// ownContent makes sure that a change of the file at p, which holdName has seen, reaches no name of another's.
func (c *call) ownContent(p *place) error {
	if !p.is(unix.S_IFREG) || p.dir != noFD && !c.hasOthersName(p) || !c.guardsContent(p) {
		return nil
	}
	if p.dir == noFD && c.isOwnContent(p) {
		return nil
	}
	if err := checkWritable(p.fd); err != nil {
		return err
	}
	err := errNoCopy
	if p.dir != noFD && c.policy.Remove(p.path, 0).Allowed {
		err = c.replaceByCopy(p)
	}
	if errors.Is(err, errNoCopy) {
		return c.refuse(policy.Write, p.path, "", verdict.OtherName)
	}
	return err
}

var errNoCopy = errors.New("a copy cannot take the file's place")

// replaceByCopy leaves p at what its name refers to afterwards, and locked.
func (c *call) replaceByCopy(p *place) error {
	draft := ".agentd-" + rand.Text()
	draftLock, _, err := lockFor(p.dir, draft)
	if err != nil {
		return err
	}
	c.locks.unlock()
	if err := c.lockAndLook(p, false, draftLock); err != nil || !c.hasOthersName(p) {
		return err
	}
	err = copyTo(p, draft)
	if err == nil {
		c.noteEntry(p)
		err = unix.Renameat(p.dir, draft, p.dir, p.entry)
	}
	if err != nil {
		_ = unix.Unlinkat(p.dir, draft, 0) // it may not have been made
		if errors.Is(err, unix.ENOSPC) {
			return unix.ENOSPC
		}
		return errNoCopy
	}
	_ = c.report(nil, policy.Write, p.path, audit.OwnCopy, c.policy.File(policy.Write, p.path))
	return c.look(p)
}

// copyTo copies the file at p to a new name beside it, with its owner, permissions and times.
func copyTo(p *place, draft string) error {
	original, err := os.Open(p.link())
	if err != nil {
		return err
	}
	defer original.Close()
	// A lease is refused while anyone has the file open for writing, who would go on in the wrong one.
	if _, err := unix.FcntlInt(original.Fd(), unix.F_SETLEASE, unix.F_RDLCK); errors.Is(err, unix.EAGAIN) {
		return err
	}
	fd, err := openNoLinks(p.dir, draft, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	copied := os.NewFile(uintptr(fd), draft)
	_, err = io.Copy(copied, original)
	return errors.Join(err,
		unix.Fchown(fd, int(p.stat.Uid), int(p.stat.Gid)),
		unix.Fchmod(fd, p.stat.Mode&0o777),
		unix.UtimesNanoAt(fd, "", []unix.Timespec{p.stat.Atim, p.stat.Mtim}, unix.AT_EMPTY_PATH),
		copied.Close())
}
