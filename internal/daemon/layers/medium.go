package layers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/filetree"
)

// unfit names the file systems on which overlayfs keeps no upper folder. A container's root is usually the first.
var unfit = map[int64]string{
	unix.OVERLAYFS_SUPER_MAGIC: "overlayfs",
	unix.NFS_SUPER_MAGIC:       "NFS",
	unix.V9FS_MAGIC:            "9p",
	unix.FUSE_SUPER_MAGIC:      "FUSE",
	unix.ECRYPTFS_SUPER_MAGIC:  "eCryptfs",
}

// fileSystem returns the type of the one that a path is on, or 0.
func fileSystem(path string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return 0
	}
	return stat.Type
}

// ProvideMedium mounts a tmpfs for layers if the state folder cannot hold them. The next daemon finds it there.
func ProvideMedium(dir string, mode fs.FileMode) error {
	if unfit[fileSystem(filepath.Dir(dir))] == "" {
		return nil
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}
	if unfit[fileSystem(dir)] == "" {
		return nil
	}
	options := fmt.Sprintf("mode=%o", mode)
	if err := unix.Mount("agentd", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mount a tmpfs at %s: %w", dir, err)
	}
	return nil
}

// InMemory says why the layers in a folder are kept in memory, or returns "" if they are with the rest of the state.
func InMemory(dir string) string {
	name := unfit[fileSystem(filepath.Dir(dir))]
	if name == "" || fileSystem(dir) != unix.TMPFS_MAGIC {
		return ""
	}
	return fmt.Sprintf("%s is on %s, which cannot hold them", filepath.Dir(dir), name)
}

// Unmount drops the layers in a folder if they are kept in memory. No sandbox may be left.
func Unmount(dir string) error {
	if InMemory(dir) == "" {
		return nil
	}
	if err := unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
		return fmt.Errorf("unmount %s: %w", dir, err)
	}
	return nil
}

// RemoveAll removes every user's layers. No sandbox may be left.
func RemoveAll(dir string) (err error) {
	for _, entry := range entries(dir) {
		_, failed := filetree.Remove(context.Background(), filepath.Join(dir, entry.Name()))
		err = errors.Join(err, failed)
	}
	_ = unix.Rmdir(dir) // it may be missing, or have a disk of its own
	return err
}
