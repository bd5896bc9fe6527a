package view

import (
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/daemon/follow"
)

// Between the making of a mount point and its mount, or between two mounts, a real path leads into the cover. What a
// running sandbox wrote there would be hidden a moment later. So the mount point has no permissions meanwhile.

// The permissions of a new mount point, less those to execute if it is a file.
const (
	usual = 0o755
	shut  = 0
)

// openOrMake follows no link, since a sandbox may have been at work in the cover.
func openOrMake(name string, folder bool, permissions uint32) (*file, error) {
	f, err := openPath(name)
	if !os.IsNotExist(err) {
		return f, err
	}
	parent, err := openOrMake(path.Dir(name), true, usual)
	if err != nil {
		return nil, err
	}
	defer unix.Close(parent.fd)
	if folder {
		err = unix.Mkdirat(parent.fd, path.Base(name), permissions)
	} else {
		err = unix.Mknodat(parent.fd, path.Base(name), unix.S_IFREG|permissions&0o666, 0)
	}
	if err != nil && !os.IsExist(err) {
		return nil, &os.PathError{Op: "make a mount point at", Path: name, Err: err}
	}
	return openPath(name)
}

// shutMountPoint is for the file of a cover's that the mounts at name hide. Call it inside the view.
func (v *View) shutMountPoint(name string) error {
	parent := v.look(path.Dir(name))
	if parent == nil {
		return os.ErrNotExist
	}
	defer unix.Close(parent.fd)
	// This copy of the folder has none of the mounts in it.
	bare, err := unix.OpenTree(parent.fd, "", unix.AT_EMPTY_PATH|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(bare)
	return v.asUser(func() error {
		point, err := unix.Openat(bare, path.Base(name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(point)
		_ = unix.Chmod(linkTo(point), shut) // it stands for a folder of another user's, with that owner
		return nil
	})
}

func (f *file) isShut() bool { return f.stat.Mode&0o777 == shut }

// reopenMountPoint gives one that is shut, and has f on it by now, the permissions of f.
func (v *View) reopenMountPoint(point, f *file) error {
	return v.asUser(func() error { return unix.Chmod(linkTo(point.fd), uint32(f.stat.Mode&0o777)) })
}

// removeMountPoint removes an empty file or folder from a scratch folder or a cache. Call it inside the view.
func (v *View) removeMountPoint(name string) {
	_ = v.asUser(func() error { // one that stays gives no right
		folder, err := follow.OpenFolder(path.Dir(name))
		if err != nil {
			return err
		}
		defer unix.Close(folder)
		var stat unix.Stat_t
		err = unix.Fstatat(folder, path.Base(name), &stat, unix.AT_SYMLINK_NOFOLLOW)
		switch format := stat.Mode & unix.S_IFMT; {
		case format == unix.S_IFDIR:
			return unix.Unlinkat(folder, path.Base(name), unix.AT_REMOVEDIR)
		case format == unix.S_IFREG && stat.Size == 0:
			return unix.Unlinkat(folder, path.Base(name), 0)
		}
		return err
	})
}
