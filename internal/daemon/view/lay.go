package view

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// lay makes dir look as a cover does at its start. It runs as root, where nobody else can reach yet. But the entries
// are the user's, and some are symlinks, so it follows none and replaces nothing.
func lay(c *cover, dir string) error {
	for _, e := range slices.Concat([]entry{{file: c.folder}}, c.entries) {
		name := dir + strings.TrimPrefix(e.path, c.Path)
		if err := e.layAt(name); err != nil {
			return fmt.Errorf("lay out %s: %w", e.path, err)
		}
	}
	return nil
}

func (e entry) layAt(name string) error {
	parent, err := openPath(path.Dir(name))
	if err != nil {
		return err
	}
	defer unix.Close(parent.fd)
	// If the parent is a symlink, each of these fails with ENOTDIR.
	base := path.Base(name)
	switch {
	case e.is(unix.S_IFLNK) && e.shown:
		return unix.Symlinkat(string(e.content), parent.fd, base)
	case e.is(unix.S_IFDIR):
		err = unix.Mkdirat(parent.fd, base, 0o700)
	default:
		err = writeNew(parent.fd, base, e.content)
	}
	if err != nil {
		return err
	}
	if err := unix.Fchownat(parent.fd, base, int(e.stat.Uid), int(e.stat.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	return unix.Fchmodat(parent.fd, base, uint32(e.stat.Mode&(unix.S_ISVTX|0o777)), 0)
}

func writeNew(dir int, name string, content []byte) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	_, err = f.Write(content)
	return err
}
