package view

import (
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// All that is in this file runs with the user's rights alone. It finds the files that a policy names and holds them
// open, so that what root then mounts is what the user could reach.

const (
	// maxCopied bounds a single file that shows through a cache. An overlay can pick folders only, so it is copied.
	maxCopied, maxCopiedInAll = 256 << 10, 4 << 20
	// maxFiles bounds the descriptors that one survey holds, and so the mounts of a view.
	maxFiles = 1000
)

var errTooManyFiles = fmt.Errorf("its rules name more than %d files and folders in scratch folders and caches; "+
	"name whole folders instead", maxFiles)

// file is one of the host's, opened without following any link.
type file struct {
	path string
	fd   int
	stat unix.Statx_t
}

func (f *file) is(format uint16) bool { return f.stat.Mode&unix.S_IFMT == format }

func openPath(name string) (*file, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &how)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	f := &file{path: name, fd: fd}
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &f.stat); err != nil {
		unix.Close(fd)
		return nil, &os.PathError{Op: "stat", Path: name, Err: err}
	}
	return f, nil
}

func linkTo(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// cover is a scratch folder or a cache, and what it starts with.
type cover struct {
	policy.Cover
	folder *file
	system unix.Statfs_t
	// base is the folder that an overlay looks into, or nil if nothing can show through.
	base *file
	// entries has a folder before what lies in it.
	entries []entry
}

// entry is a name in a cover, with the type, the owner and the mode of the real file.
type entry struct {
	*file
	// shown says that it has the real file's content too. Otherwise it is empty, and leads to a mount.
	shown   bool
	content []byte
}

func (c *cover) showsAll() bool {
	return c.base != nil && slices.Contains(c.Shows, glob.Escape(c.Path))
}

// survey is what a view is built from.
type survey struct {
	uid    uint32
	state  string // the view's own folder in the state folder
	covers []*cover
	reals  []*file
	opened map[string]*file
	copied uint64 // bytes
}

func (s *survey) open(name string) (*file, error) {
	if f := s.opened[name]; f != nil {
		return f, nil
	}
	if len(s.opened) >= maxFiles {
		return nil, errTooManyFiles
	}
	f, err := openPath(name)
	if err == nil {
		s.opened[name] = f
	}
	return f, err
}

func (s *survey) close() {
	for _, f := range s.opened {
		unix.Close(f.fd)
	}
}

func (s *survey) take(layout policy.View, site Site) error {
	var settings []string
	for _, wanted := range layout.Covers {
		if wanted.Kind == policy.FilesSetting {
			settings = append(settings, wanted.Path)
			continue
		}
		if err := s.addCover(wanted, site.Home); err != nil {
			return err
		}
	}
	for _, wanted := range layout.Real {
		s.addReal(wanted)
	}
	// The workspace may have no rule of its own.
	for _, name := range []string{site.Workspace, s.state} {
		if s.coverAbove(name) != nil {
			s.addReal(policy.Real{Pattern: glob.Escape(name)})
		}
	}
	for _, name := range settings {
		if f, err := s.open(name); err == nil {
			s.addEntry(entry{file: f})
		}
	}
	if len(s.opened) >= maxFiles {
		return errTooManyFiles
	}
	return nil
}

func (s *survey) addCover(wanted policy.Cover, home string) (err error) {
	c := &cover{Cover: wanted}
	c.folder, err = s.open(c.Path)
	if os.IsNotExist(err) {
		if err := os.MkdirAll(c.Path, 0o700); err != nil {
			return err
		}
		c.folder, err = s.open(c.Path)
	}
	if err != nil {
		return err
	}
	// The policy has asked that already, but of a name.
	if err := unix.Faccessat2(c.folder.fd, "", unix.W_OK|unix.X_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH); err != nil {
		return &os.PathError{Op: "write to", Path: c.Path, Err: err}
	}
	if err := unix.Fstatfs(c.folder.fd, &c.system); err != nil {
		return err
	}
	s.addEntry(entry{file: c.folder})
	s.covers = append(s.covers, c)
	c.base = s.baseOf(c, home)
	if c.base == nil || c.showsAll() {
		return nil
	}
	for _, pattern := range c.Shows {
		for _, name := range glob.Matches(pattern) {
			s.show(c, name)
		}
	}
	return nil
}

// baseOf prefers the home folder, so that one overlay serves most caches. An overlay passes through folders whatever
// their mode, so it looks only into the user's own.
func (s *survey) baseOf(c *cover, home string) *file {
	usable := func(f *file) bool {
		isUsers := s.uid == 0 || f.stat.Uid == s.uid
		holdsLayers := glob.Within(s.state, f.path) // overlayfs refuses that
		return isUsers && !holdsLayers && f.stat.Mnt_id == c.folder.stat.Mnt_id
	}
	if !usable(c.folder) {
		return nil
	}
	if c.Kind == policy.FilesCache && glob.Within(c.Path, home) {
		if f, err := s.open(home); err == nil && usable(f) {
			return f
		}
	}
	return c.folder
}

// show lets a file or a folder show through, if the user can read it. If not, the cache only starts cold there.
func (s *survey) show(c *cover, name string) {
	f, err := s.open(name)
	if err != nil || f.stat.Mnt_id != c.folder.stat.Mnt_id || s.coverAbove(name) != c {
		return
	}
	e := entry{file: f, shown: true}
	switch {
	case f.is(unix.S_IFDIR):
		err = unix.Faccessat2(f.fd, "", unix.R_OK|unix.X_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH)
	case f.is(unix.S_IFLNK):
		var target string
		target, err = os.Readlink(name)
		e.content = []byte(target)
	case f.is(unix.S_IFREG) && f.stat.Size <= maxCopied && s.copied < maxCopiedInAll:
		e.content, err = readSmall(f)
		s.copied += uint64(len(e.content))
	default:
		return
	}
	if err == nil {
		s.addEntry(e)
	}
}

func readSmall(f *file) ([]byte, error) {
	opened, err := os.Open(linkTo(f.fd))
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	return io.ReadAll(io.LimitReader(opened, maxCopied))
}

// addReal leaves out what is missing or out of the user's reach, which only takes rights away.
func (s *survey) addReal(wanted policy.Real) {
	name, plain := glob.Literal(wanted.Pattern)
	c := s.coverAbove(name)
	if plain && wanted.Writable && c != nil && policy.NearestFolder(wanted.Pattern) == c.Path {
		_ = os.MkdirAll(name, 0o777) // nothing that the sandbox made there would be real
	}
	for _, name := range glob.Matches(wanted.Pattern) {
		f, err := s.open(name)
		if err == nil && !f.is(unix.S_IFLNK) && !slices.Contains(s.reals, f) {
			s.reals = append(s.reals, f)
			s.addEntry(entry{file: f})
		}
	}
}

// coverAbove returns the innermost cover that a name lies beneath, or nil.
func (s *survey) coverAbove(name string) *cover {
	for _, c := range slices.Backward(s.covers) {
		if name != c.Path && glob.Within(name, c.Path) {
			return c
		}
	}
	return nil
}

// addEntry gives e's cover that entry and the folders on the way, unless it is there anyway.
func (s *survey) addEntry(e entry) {
	c := s.coverAbove(e.path)
	if c == nil || c.showsAll() {
		return
	}
	for i, known := range c.entries {
		if known.path == e.path && e.shown {
			c.entries[i] = e
		}
		if known.path == e.path || known.shown && glob.Within(e.path, known.path) {
			return
		}
	}
	// The user may have put a symlink there since e was opened.
	parent, err := s.open(path.Dir(e.path))
	if err != nil || !parent.is(unix.S_IFDIR) {
		return
	}
	if parent != c.folder {
		s.addEntry(entry{file: parent})
	}
	c.entries = append(c.entries, e)
}
