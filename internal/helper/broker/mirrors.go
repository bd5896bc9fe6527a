package broker

import (
	"cmp"
	"errors"
	"os"
	"path"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
)

// A folder that is granted after the start is hidden under a mirror: a spare folder that Landlock allows, in which
// the daemon binds the real one's entries. The sandbox reads there. The broker works in the real folder, through a
// descriptor from before it was hidden, so that nothing is made in the spare and a rename crosses no mount.

// mirrorTime is how long a change waits for a daemon that does not refresh the mirror.
const mirrorTime = 30 * time.Second

// mirror holds a real folder and its spare. They are closed once no call refers to them.
type mirror struct {
	actual, spare *os.File
	spareDevice   uint64
	// notes is the daemon's folder for the mirror. Its mtime is when the last finished refresh began.
	notes *os.File
}

func (m *mirror) refreshedSince(then time.Time) bool {
	info, err := m.notes.Stat()
	return err != nil || info.ModTime().After(then)
}

// mirrors are by the paths that the daemon knows them by.
type mirrors map[string]*mirror

// Mirror tells the broker which folders are mirrored, each with the place of its spare. A new one must not be hidden
// yet.
func (c *Client) Mirror(spares map[string]string) error { return askWith(c, msgMirror, spares) }

func (b *broker) setMirrors(spares map[string]string) error {
	known := cmp.Or(b.mirrors.Load(), &mirrors{})
	next := mirrors{}
	for folder, spare := range spares {
		m := (*known)[folder]
		if m == nil {
			m = openMirror(folder, spare)
		}
		if m != nil {
			next[folder] = m
		}
	}
	b.mirrors.Store(&next)
	time.AfterFunc(time.Second, runtime.GC) // which closes those that have gone
	return nil
}

// openMirror returns nil if the folder has just gone. The daemon then cannot hide it either.
func openMirror(folder, spare string) *mirror {
	var files [3]*os.File
	var stat unix.Stat_t
	for i, name := range []string{path.Dir(spare), folder, spare} {
		fd, err := openNoLinks(unix.AT_FDCWD, name, pathOnly|unix.O_DIRECTORY, 0)
		if err != nil {
			return nil
		}
		files[i] = os.NewFile(uintptr(fd), name)
		if unix.Fstat(fd, &stat) != nil {
			return nil
		}
	}
	return &mirror{notes: files[0], actual: files[1], spare: files[2], spareDevice: stat.Dev}
}

// hadMirrors reports whether the daemon has ever told of mirrors, as it does before it changes any real path.
func (b *broker) hadMirrors() bool { return b.mirrors.Load() != nil }

// mirrored returns the mirrors by where their folders are now, since a spare moves with its folder.
func (c *call) mirrored() mirrors {
	if c.mirrorsNow != nil || !c.hadMirrors() {
		return c.mirrorsNow
	}
	c.mirrorsNow = mirrors{}
	for _, m := range *c.mirrors.Load() {
		if seen, _ := c.sight(int(m.actual.Fd())); seen.rooted && seen.stat.Nlink > 0 {
			c.mirrorsNow[seen.path] = m
		}
	}
	return c.mirrorsNow
}

// mirrorOf returns the innermost mirror at or above a resolved path, or nil, and the path from there.
func (c *call) mirrorOf(name string) (found *mirror, rest string) {
	var longest string
	for folder, m := range c.mirrored() {
		if glob.Within(name, folder) && len(folder) > len(longest) {
			found, longest = m, folder
		}
	}
	return found, "." + name[len(longest):]
}

func (c *call) isMirrored(name string) bool {
	m, _ := c.mirrorOf(name)
	return m != nil
}

// openActual opens a resolved path as if there were no mirrors.
func (c *call) openActual(name string, flags int) (int, error) {
	flags |= unix.O_CLOEXEC
	if m, rest := c.mirrorOf(name); m != nil {
		return c.keep(openNoLinks(int(m.actual.Fd()), rest, flags, 0))
	}
	return c.keep(openNoLinks(unix.AT_FDCWD, name, flags, 0))
}

// openFolders opens folders, which hold no "..", from a place.
func (c *call) openFolders(from *place, folders string) (int, error) {
	if c.hadMirrors() {
		if name := path.Join(from.path, folders); c.isMirrored(name) {
			return c.openActual(name, pathOnly|unix.O_DIRECTORY)
		}
	}
	return c.keep(openNoLinks(from.fd, folders, pathOnly|unix.O_DIRECTORY, 0))
}

// passMirror is for a place that a walk has just entered. It takes the real folder for a spare. For a setting it takes
// the copy in the spare, since the real folder lacks that once the setting has been saved anew.
func (c *call) passMirror(p *place) (err error) {
	switch {
	case c.mirrored()[p.path] != nil:
		p.fd, err = c.openActual(p.path, pathOnly)
	case c.isMirrored(p.path) && c.policy.Covered(p.path) && !c.policy.Covered(path.Dir(p.path)):
		shown, err := c.keep(openNoLinks(unix.AT_FDCWD, p.path, pathOnly, 0))
		if stat, _ := statMount(shown); err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			p.dir, p.fd = noFD, shown
		}
	}
	return err
}

// moveToActual reports whether a place is at its path. It replaces a folder that is reached through a mirror, or
// through any other mount than the path is, with the one at the path.
func (c *call) moveToActual(p *place, seen *sighting) bool {
	held, isFolder := &seen.stat, seen.isFolder()
	m, _ := c.mirrorOf(p.path)
	inSpare := isFolder && m != nil && m.spareDevice == unix.Mkdev(held.Dev_major, held.Dev_minor)
	actual, err := c.openActual(p.path, pathOnly|unix.O_NOFOLLOW)
	named, _ := statMount(actual)
	same := named.Ino == held.Ino && named.Dev_major == held.Dev_major && named.Dev_minor == held.Dev_minor
	switch {
	case err != nil || !same && !inSpare:
		return !isFolder && c.isOnMount(path.Dir(p.path), held.Mnt_id) // it has lost this one of its names
	case !isFolder || named.Mnt_id == held.Mnt_id:
		return true
	}
	if flags, _ := unix.FcntlInt(uintptr(p.fd), unix.F_GETFL, 0); flags&unix.O_PATH == 0 {
		actual, err = c.keep(unix.Openat(actual, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0))
	}
	if err == nil {
		p.fd = actual
	}
	return err == nil
}

func (c *call) isOnMount(folder string, mount uint64) bool {
	fd, err := c.openActual(folder, pathOnly)
	stat, _ := statMount(fd)
	return err == nil && stat.Mnt_id == mount
}

// mirroredEntry is a name that the daemon must show anew when it changes.
type mirroredEntry struct {
	in *mirror
	// actual and shown are its folder, and that of the spare.
	actual, shown int
	name          string
}

// noteEntry notes a name that the call may make, remove or replace. It reports whether a spare holds that name
// itself, and not just a folder above it.
func (c *call) noteEntry(p *place) (inSpare bool) {
	if p.dir == noFD || p.isDots() {
		return false
	}
	for folder, m := range c.mirrored() {
		dir := path.Dir(p.path)
		if !glob.Within(dir, folder) {
			continue
		}
		how := unix.OpenHow{Flags: pathOnly, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV}
		shown, err := c.keep(unix.Openat2(int(m.spare.Fd()), "."+dir[len(folder):], &how))
		if err == nil {
			inSpare = true
			c.changes = append(c.changes, mirroredEntry{m, p.dir, shown, strings.TrimSuffix(p.entry, "/")})
		}
	}
	return inSpare
}

// awaitMirrors waits until the caller can find what the call has done. Without a daemon it cannot, nor if a
// refresh has left the name out.
func (c *call) awaitMirrors() {
	started := time.Now()
	for _, entry := range c.changes {
		for !entry.isShown() && !entry.in.refreshedSince(started) {
			if !c.freezer.connected.Load() || time.Since(started) > mirrorTime {
				return
			}
			pause := unix.NsecToTimespec(int64(100*time.Microsecond + time.Since(started)/8))
			_ = unix.Nanosleep(&pause, nil) // a shorter pause does no harm
		}
	}
}

func (e mirroredEntry) isShown() bool {
	var actual, shown, spare unix.Stat_t
	actualErr := unix.Fstatat(e.actual, e.name, &actual, unix.AT_SYMLINK_NOFOLLOW)
	shownErr := unix.Fstatat(e.shown, e.name, &shown, unix.AT_SYMLINK_NOFOLLOW)
	switch {
	case actualErr != nil || shownErr != nil:
		return errors.Is(actualErr, unix.ENOENT) == errors.Is(shownErr, unix.ENOENT)
	case actual.Mode&unix.S_IFMT == unix.S_IFLNK:
		return e.linkIn(e.actual) == e.linkIn(e.shown)
	case actual.Mode&unix.S_IFMT == unix.S_IFDIR && unix.Fstat(e.shown, &spare) == nil && shown.Dev == spare.Dev:
		return true // it may hold something denied, so its entries are bound one by one
	}
	return sameFile(&actual, &shown)
}

func (e mirroredEntry) linkIn(dir int) string {
	var buf [unix.PathMax]byte
	size, _ := unix.Readlinkat(dir, e.name, buf[:]) // what is no symlink has no text
	return string(buf[:max(size, 0)])
}
