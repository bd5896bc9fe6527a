package broker

import (
	"cmp"
	"errors"
	"hash/fnv"
	"os"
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
	fd         int
	open, held bool
}

func (l *nameLocks) unlock() {
	if l.held {
		l.held = false
		_ = unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}) // all of them, which cannot fail
	}
}

func (l *nameLocks) close() {
	if l.open {
		unix.Close(l.fd)
	}
}

// lockFor returns the lock of a name, and the mount that its folder is on.
func lockFor(dir int, entry string) (lock nameLock, mount uint64, err error) {
	var stat unix.Statx_t
	if err := unix.Statx(dir, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO|unix.STATX_MNT_ID, &stat); err != nil {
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
func (c *call) lock(locks ...nameLock) error {
	l := &c.locks
	if !l.open {
		fd, err := unix.Open(linkTo(nameLocksFD), unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		l.fd, l.open = fd, true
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
		if err := c.awaitLock(&region); err != nil {
			return err
		}
	}
	return nil
}

// awaitLock lets the caller attend to its signals, but not fail for them: the wait is none of its own.
func (c *call) awaitLock(region *unix.Flock_t) error {
	for {
		err := unix.FcntlFlock(uintptr(c.locks.fd), unix.F_OFD_SETLKW, region)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
		if c.wasInterrupted() {
			return restart.Always
		}
	}
}
