package view

import (
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// Between the making of a mount point and its mount, or between two mounts, a real path leads into the cover. What a
// running sandbox wrote there would be hidden a moment later. So the mount point has no permissions meanwhile.
// A call that has found it then may be held up for any time, so in a scratch folder it stays shut until its mount goes.

// The permissions of a new mount point, less those to execute if it is a file.
const (
	usual = 0o755
	shut  = 0
)

// lateCall is how long one in a cache stays shut after a switch. Other sandboxes share the layer, and may need it.
const lateCall = 20 * time.Millisecond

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

// withMountPoint runs do as the user, on the file that the mounts at name hide. Call it inside the view.
func (v *View) withMountPoint(name string, do func(point *file) error) error {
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
		fd, err := unix.Openat(bare, path.Base(name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		point := &file{path: name, fd: fd}
		if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &point.stat); err != nil {
			return err
		}
		return do(point)
	})
}

func (v *View) shutMountPoint(name string) error {
	return v.withMountPoint(name, func(point *file) error {
		_ = unix.Chmod(linkTo(point.fd), shut) // it stands for a folder of another user's, with that owner
		return nil
	})
}

func (f *file) isShut() bool { return f.stat.Mode&0o777 == shut }

// reopen gives a mount point that is shut the permissions of f, which is mounted on it.
func reopen(point, f *file) error {
	if !point.isShut() {
		return nil
	}
	return unix.Chmod(linkTo(point.fd), uint32(f.stat.Mode&0o777))
}

// leaveMountPoint is for a mount that is about to go, or to move elsewhere.
func (v *View) leaveMountPoint(mount *file) {
	// One that stays shut only takes files away.
	_ = v.withMountPoint(mount.path, func(point *file) error { return reopen(point, mount) })
}

// settleMountPoint is for one that is shut, and has f on it by now.
func (v *View) settleMountPoint(r Reals, point, f *file) error {
	isInCache := func(c policy.Cover) bool { return c.Kind == policy.FilesCache && glob.Within(f.path, c.Path) }
	if !slices.ContainsFunc(r.Policy.View().Covers, isInCache) {
		return nil
	}
	if r.following {
		time.Sleep(lateCall)
	}
	return v.asUser(func() error { return reopen(point, f) })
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
