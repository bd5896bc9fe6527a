// Package mirror makes a folder readable in a sandbox whose Landlock domain, which can never be widened, lacks it.
//
// The domain allows a few empty folders from the start: the spares. Landlock looks for a rule on each folder that is
// visible above a file, across mounts. So a spare is mounted over the granted folder, and the folder's entries are
// bound inside it. The folder as a whole cannot be, since Landlock skips a mount point that is covered.
//
// survey.go finds what a spare must show, and apply.go puts it there, again after each change of the folder. The
// broker makes the sandbox's changes in the real folder, and never in a spare; see its mirrors.go.
package mirror

import (
	"errors"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// mirror is a spare in use.
type mirror struct {
	// dir is the view's tmpfs.
	dir    string
	spare  int
	folder string
	// shown is the spare's mount, and actual the second mount of the folder. Either is nil if it was not found.
	shown, actual *os.File
	stops         []func()
	// warned says that an event has told of entries that are left out.
	warned bool
}

// ownName is relative to the view's tmpfs.
func (m *mirror) ownName(entry string) string {
	return path.Join("mirrors", strconv.Itoa(m.spare), entry)
}

func (m *mirror) ownPath(entry string) string { return path.Join(m.dir, m.ownName(entry)) }

func (m *mirror) stagePath() string { return m.ownPath("stage") }

func (m *mirror) secondPath() string { return m.ownPath("real") + m.folder }

// stage makes the mounts of an empty mirror, given its folder. Call it inside the view.
func (m *mirror) stage(folder *os.File) error {
	err := errors.Join(
		os.MkdirAll(m.stagePath(), searchable),
		os.Symlink(m.folder, m.ownPath("folder")),
		os.MkdirAll(m.secondPath(), searchable),
	)
	if err != nil {
		return err
	}
	spare, err := openOwn(sparePath(m.dir, m.spare))
	if err != nil {
		return err
	}
	defer spare.Close()
	if m.shown, err = bindAt(spare, m.stagePath()); err != nil {
		return err
	}
	m.actual, err = bindAt(folder, m.secondPath())
	return err
}

// bindAt binds a folder at a path of agentd's own, and returns the new mount.
func bindAt(folder *os.File, name string) (*os.File, error) {
	place, err := openOwn(name)
	if err != nil {
		return nil, err
	}
	defer place.Close()
	if err := bind(folder, place); err != nil {
		return nil, err
	}
	return os.OpenFile(name, pathOnly, 0)
}

// lift moves the spare off its folder, to its stage. Call it inside the view.
func (m *mirror) lift() error {
	stage, err := openOwn(m.stagePath())
	if err != nil {
		return err
	}
	defer stage.Close()
	if sameFile(stage, m.shown) {
		return nil
	}
	return move(m.shown, stage)
}

func (m *mirror) stopWatching() {
	for _, stop := range m.stops {
		stop()
	}
	m.stops = nil
}

func (m *mirror) close() {
	m.stopWatching()
	m.shown.Close()
	m.actual.Close()
}

// erase frees a mirror's spare. Wherever that is mounted by now, nothing can be read through it afterwards.
func (s *Set) erase(m *mirror) error {
	m.close()
	// Removing their mount points would unmount these too, but one entry at a time.
	_ = s.Inside(func() error {
		const lazily = unix.MNT_DETACH | unix.UMOUNT_NOFOLLOW
		return errors.Join(unix.Unmount(m.stagePath(), lazily), unix.Unmount(m.secondPath(), lazily))
	})
	spare := path.Join("spares", strconv.Itoa(m.spare))
	if err := empty(s.tmpfs, spare); err != nil {
		return err
	}
	if err := setAttributes(s.tmpfs, spare, &unix.Statx_t{Mode: searchable}); err != nil {
		return err
	}
	err := inParent(s.tmpfs, m.ownName(""), remove)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// open opens a folder by its path in the view, with the user's rights and through no symlink.
func (s *Set) open(name string) (*os.File, error) {
	root := s.root
	return asUser(s, []*os.File{root}, func() (*os.File, error) {
		return openBeneath(root, "."+name, pathOnly|unix.O_DIRECTORY, 0)
	})
}

// leadsTo reports whether a path in the view leads to a file. In doubt it does.
func (s *Set) leadsTo(name string, file *os.File) bool {
	root := s.root
	leads, err := asUser(s, []*os.File{root, file}, func() (bool, error) {
		found, err := openBeneath(root, "."+name, pathOnly, 0)
		if err != nil {
			return false, nil // a name that cannot be opened leads nowhere
		}
		defer found.Close()
		return sameFile(found, file), nil
	})
	return leads || err != nil
}
