package broker

import (
	"cmp"
	"errors"
	"hash/fnv"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/helper/restart"
)

// A verdict may rest on what a name refers to: a file may be moved where a folder may not. So a name is
// locked for such a verdict and its call, and by every call that could make it a folder, a symlink or a
// socket. A lock is one byte of a file that all of a daemon's brokers share, and that nobody else can
// open. Sandboxes in one workspace thus order their calls too, and a call that hangs holds up only
// those on the same name.

// openNameLocks opens that file, in a folder that it makes if need be.
func openNameLocks(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "names"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// Each worker opens it anew, as its user, through the descriptor.
	if err := file.Chmod(0o666); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// nameLock is a name in a folder, and how it is to be held.
type nameLock struct {
	offset int64
	// shared only keeps the name as it is.
	shared bool
}

// nameLocks are those of one worker. Locks belong to an open file, so each worker has its own.
type nameLocks struct {
	fd   int // 0 until the first lock
	held bool
}

func (l *nameLocks) unlock() {
	if l.held {
		l.held = false
		all := unix.Flock_t{Type: unix.F_UNLCK}
		_ = unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &all) // it cannot fail
	}
}

func (w *worker) closeLocks() {
	for _, l := range []nameLocks{w.locks, w.guardLock} {
		if l.fd != 0 {
			unix.Close(l.fd)
		}
	}
}

// lockFor returns the lock of a name, and the mount that its folder is on.
func lockFor(dir int, entry string) (lock nameLock, mount uint64, err error) {
	var stat unix.Statx_t
	err = unix.Statx(dir, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO|unix.STATX_MNT_ID, &stat)
	if err != nil {
		return lock, 0, err
	}
	folder := fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}
	hash := fnv.New64a()
	hash.Write(memory(&folder))
	hash.Write([]byte(strings.ToLower(strings.TrimSuffix(entry, "/")))) // the file system may ignore case
	return nameLock{offset: int64(hash.Sum64() >> 2)}, stat.Mnt_id, nil
}

// lockEntry locks the name that a place was reached by, until the call is over.
func (c *call) lockEntry(p *place) error {
	lock, _, err := lockFor(p.dir, p.entry)
	if err != nil {
		return err
	}
	return c.lock(lock)
}

// lock takes all the locks that a call needs, in the one order that every broker keeps.
func (c *call) lock(locks ...nameLock) error { return c.lockIn(&c.locks, locks...) }

func (c *call) lockIn(l *nameLocks, locks ...nameLock) error {
	if l.fd == 0 {
		fd, err := unix.Open(linkTo(c.lockFile), unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		l.fd = fd
	}
	l.held = true
	slices.SortFunc(locks, func(a, b nameLock) int { return cmp.Compare(a.offset, b.offset) })
	for i := 0; i < len(locks); {
		region := unix.Flock_t{Type: unix.F_RDLCK, Start: locks[i].offset, Len: 1}
		for ; i < len(locks) && locks[i].offset == region.Start; i++ {
			if !locks[i].shared {
				region.Type = unix.F_WRLCK
			}
		}
		if err := c.awaitLock(l, &region); err != nil {
			return err
		}
	}
	return nil
}

// awaitLock has the call restarted if the caller is signalled. It must not fail with EINTR, since an unconfined
// call would not have waited.
func (c *call) awaitLock(l *nameLocks, region *unix.Flock_t) error {
	for {
		err := unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLKW, region)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
		if c.wasInterrupted() {
			return restart.Always
		}
	}
}

// trail collects the locks of the names that a walk passes through.
type trail struct {
	locks []nameLock
	// incomplete says that one of the names could not be found.
	incomplete bool
}

// pass notes a step that resolve has made from the folder at path from.
func (t *trail) pass(p *place, from string) {
	dir, entry := p.dir, strings.TrimSuffix(p.entry, "/")
	if entry == ".." { // it leads to the same folder for as long as the one below keeps its name there
		dir, entry = p.fd, path.Base(from)
		var below, named unix.Stat_t
		found := unix.Fstat(p.dir, &below) == nil && unix.Fstatat(dir, entry, &named, unix.AT_SYMLINK_NOFOLLOW) == nil
		t.incomplete = t.incomplete || !found || !sameFile(&below, &named)
	}
	lock, _, err := lockFor(dir, entry)
	lock.shared = true
	t.locks = append(t.locks, lock)
	t.incomplete = t.incomplete || err != nil
}

// resolveAndHold resolves a name that the kernel is to walk again. If held is true, no sandbox can make it
// lead to another place until the call is over. Otherwise only its last part is locked.
func (c *call) resolveAndHold(n name) (p place, held bool, err error) {
	var before, after trail
	if _, err := c.walk(n, asEntry, &before); err != nil {
		return p, false, err
	}
	if err := c.lock(slices.Clone(before.locks)...); err != nil {
		return p, false, err
	}
	p, err = c.walk(n, asEntry, &after)
	if err != nil || p.exists() {
		return p, false, err
	}
	if !p.viaProc && !after.incomplete && slices.Equal(before.locks, after.locks) {
		return p, true, nil
	}
	c.locks.unlock()
	err = c.lockEntry(&p)
	return p, false, err
}
