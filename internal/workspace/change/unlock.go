package change

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
)

// unlocked has the user's own files that were given back the rights to read or change them, as after a `chmod 0`. A
// journal has each one's mode beforehand, so that the next command restores it should this one be killed.
type unlocked struct {
	// areas are the folders in which that may be done, and journal is the file.
	areas   []string
	journal string

	any   atomic.Bool
	mu    sync.Mutex
	files map[string]lockedFile
	// linked has those with several names, by inode. Each name shows the open mode, and may outlive the others.
	linked map[uint64]linkedFile
}

type linkedFile struct {
	lockedFile
	fd int
}

type lockedFile struct {
	inode uint64
	// mode is its own, and open the one that it has meanwhile.
	mode, open uint32
}

// unlockWay unlocks the folders that lead to a file, and if it is to be read, the file.
func (u *unlocked) unlockWay(name string, whole bool) error {
	name = path.Clean(name)
	for end := 1; end <= len(name); end++ {
		if end < len(name) && name[end] != '/' || end == len(name) && !whole {
			continue
		}
		if err := u.unlock(name[:end]); err != nil && !errors.Is(err, unix.EACCES) {
			return err
		}
	}
	return nil
}

func (u *unlocked) unlock(name string) error {
	if !slices.ContainsFunc(u.areas, func(area string) bool { return glob.Within(name, area) }) {
		return unix.EACCES
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	fd, e, err := glanceAt(name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	f := lockedFile{inode: e.Inode, mode: e.Mode, open: e.Mode | unix.S_IRUSR}
	if e.Kind == Folder {
		f.open |= unix.S_IRWXU
	}
	switch {
	case f.open == f.mode:
		return nil
	case int(e.UID) != os.Geteuid():
		return unix.EACCES
	}
	if err := u.note(name, f); err != nil {
		return err
	}
	if e.Links > 1 {
		held, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		u.linked[f.inode] = linkedFile{f, held}
	}
	return unix.Chmod(LinkTo(fd), f.open)
}

// relockLinked needs no name, since the one by which the file was unlocked may have gone.
func (u *unlocked) relockLinked(inode uint64) error {
	f, held := u.linked[inode]
	if !held {
		return nil
	}
	delete(u.linked, inode)
	defer unix.Close(f.fd)
	return unix.Chmod(LinkTo(f.fd), f.mode)
}

func glanceAt(name string) (int, Entry, error) {
	fd, err := openPlain(name, unix.O_PATH)
	if err != nil {
		return -1, Entry{}, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		unix.Close(fd)
		return -1, Entry{}, err
	}
	return fd, entryOf(&stat), nil
}

const journalLine = "%q %d %o %o\n"

func (u *unlocked) note(name string, f lockedFile) error {
	journal, err := os.OpenFile(u.journal, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer journal.Close()
	if _, err := fmt.Fprintf(journal, journalLine, name, f.inode, f.mode, f.open); err != nil {
		return err
	}
	u.files[name] = f
	u.any.Store(true)
	return nil
}

// ownMode returns the mode that an entry has when it is not unlocked.
func (u *unlocked) ownMode(folder, entry string, e Entry) uint32 {
	if !u.any.Load() {
		return e.Mode
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if f, known := u.files[path.Join(folder, entry)]; known && f.inode == e.Inode && f.open == e.Mode {
		return f.mode
	}
	if f, known := u.linked[e.Inode]; known && e.Kind == File && f.open == e.Mode {
		return f.mode
	}
	return e.Mode
}

// recover restores what a command that was killed has left unlocked.
func (u *unlocked) recover() error {
	u.files = map[string]lockedFile{}
	u.linked = map[uint64]linkedFile{}
	text, err := os.ReadFile(u.journal)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for line := range strings.Lines(string(text)) {
		var name string
		var f lockedFile
		if _, cut := fmt.Sscanf(line, journalLine, &name, &f.inode, &f.mode, &f.open); cut == nil {
			u.files[name] = f
		}
	}
	u.any.Store(true)
	return errors.Join(err, u.relock())
}

// relock takes the innermost first, while the way to it is open.
func (u *unlocked) relock() (failed error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.any.Swap(false) {
		return nil
	}
	for inode := range u.linked {
		failed = errors.Join(failed, u.relockLinked(inode))
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.files))) {
		fd, e, err := glanceAt(name)
		if err != nil {
			continue // it has been removed
		}
		if f := u.files[name]; f.inode == e.Inode && f.open == e.Mode {
			failed = errors.Join(failed, unix.Chmod(LinkTo(fd), f.mode))
		}
		unix.Close(fd)
	}
	clear(u.files)
	if failed != nil {
		return failed
	}
	return os.Remove(u.journal)
}

// Forget is for a path that has been given another file, or its final mode.
func (d *Disk) Forget(name string) {
	d.unlocked.mu.Lock()
	defer d.unlocked.mu.Unlock()
	_ = d.unlocked.relockLinked(d.unlocked.files[name].inode) // at worst its owner can read it by another name
	delete(d.unlocked.files, name)
}
