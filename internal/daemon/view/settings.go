package view

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// Each setting has one copy in the view's tmpfs, which is mounted read-only over the real name. Landlock allows the
// copy's inode from the start, so the copy is made even for a file that is missing, and is only ever rewritten in
// place. A rename over the real file silently takes the mount away, and the name is refused until the next round.

func (k *keeper) showSettings() error {
	c := copier{keeper: k, policy: k.Policy(), later: map[string]bool{}}
	if len(c.policy.Settings) == 0 {
		return nil
	}
	if err := k.user.Do(c.copyAll); err != nil {
		return err
	}
	return k.Do(func() error {
		folder, err := writeCopies(c.copies)
		if err != nil {
			return fmt.Errorf("write the copies of the settings: %w", err)
		}
		defer unix.Close(folder.fd)
		k.mountCopies(c.policy, c.copies, folder)
		return nil
	})
}

// writeCopies returns their folder. It and they are root's.
func writeCopies(copies []copied) (*file, error) {
	name := path.Dir(copies[0].Copy)
	if err := os.Mkdir(name, 0o755); err != nil && !os.IsExist(err) {
		return nil, err
	}
	folder, err := openPath(name)
	if err != nil {
		return nil, err
	}
	err = unix.Chmod(name, 0o755) // whatever the umask
	for _, c := range copies {
		if c.exists {
			err = errors.Join(err, rewrite(c.Copy, c.text))
		} else if failed := unix.Mknodat(folder.fd, path.Base(c.Copy), unix.S_IFREG, 0); !os.IsExist(failed) {
			err = errors.Join(err, failed)
		}
	}
	if err != nil {
		unix.Close(folder.fd)
		return nil, err
	}
	return folder, nil
}

// rewrite never leaves a file empty, or with the end of its old text: it blanks that out in the same write.
func rewrite(name string, text []byte) error {
	old, err := os.ReadFile(name)
	if err == nil && len(old) > 0 && bytes.Equal(old, text) {
		return nil
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	blank := bytes.Repeat([]byte("\n"), max(0, len(old)-len(text)))
	if _, err := f.Write(slices.Concat(text, blank)); err != nil {
		return err
	}
	if err := f.Truncate(int64(len(text))); err != nil {
		return err
	}
	return f.Chmod(0o644)
}

// spot is one path of a setting, and what the view has there, if anything.
type spot struct {
	copied
	name string
	// wanted says that the copy belongs there, and inCover that the folder is the view's own.
	wanted, inCover bool
	found           *file
}

func (k *keeper) mountCopies(p *policy.Policy, copies []copied, folder *file) {
	var spots []*spot
	for _, c := range copies {
		for _, name := range c.Paths {
			s := &spot{copied: c, name: name, inCover: p.Covered(path.Dir(name))}
			s.wanted = c.exists && slices.Contains(c.names, name)
			if s.inCover || slices.Contains(c.names, name) {
				spots = append(spots, s)
			}
		}
	}
	_ = k.user.Do(func() { // it has just worked; and without a mount, a setting is refused
		for _, s := range spots {
			s.found, _ = openPath(s.name)
		}
	})
	done := map[string]bool{} // two links can lead to one file
	for _, s := range spots {
		if !done[s.name] {
			err := k.settle(s, folder)
			if err != nil && !errors.Is(err, os.ErrNotExist) { // then another round follows
				k.fault(fmt.Sprintf("%s: its copy cannot be shown: %s", text.Line(s.Name), text.Line(err.Error())))
			}
		}
		done[s.name] = true
		if s.found != nil {
			unix.Close(s.found.fd)
		}
	}
}

func (k *keeper) settle(s *spot, folder *file) (err error) {
	mounted := s.found != nil && s.found.isMount() && s.found.onDeviceOf(folder)
	switch {
	case s.wanted && mounted, !s.wanted && s.found == nil:
		return nil
	case s.wanted && s.found != nil && s.found.is(unix.S_IFLNK) && !s.moved:
		return nil // it leads to the next path
	case s.wanted:
		return k.mountCopy(s)
	case mounted:
		err = s.found.unmount()
	}
	// A mount point can stay behind in a cache's layer, and a tool would take it for empty settings.
	if s.inCover && !slices.Contains(s.names, s.name) {
		k.removeMountPoint(s.name)
	}
	return err
}

func (k *keeper) mountCopy(s *spot) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, s.Copy, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOEXEC}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		return err
	}
	switch {
	case s.found != nil:
		return unix.MoveMount(tree, "", s.found.fd, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	case s.inCover:
		return k.attach(piece{path: s.name, tree: tree})
	}
	return nil
}
