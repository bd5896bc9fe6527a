package layers

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/filetree"
	"github.com/agentd/agentd/internal/linux/identity"
)

// prepare readies a layer that is not mounted.
func (s *Store) prepare(dir string, user identity.User, workspace string) error {
	if err := s.makeAbove(dir, workspace); err != nil {
		return err
	}
	if !s.sound(dir, user.UID) {
		if _, _, err := s.discard(dir); err != nil {
			return err
		}
		return s.create(dir, user)
	}
	// overlayfs refuses a work folder in which a volatile mount has left its mark, and mounts read-only over one that
	// it cannot empty. It makes this folder anew.
	if _, err := filetree.Remove(context.Background(), filepath.Join(dir, workName, "work")); err != nil {
		return err
	}
	return s.markDirty(dir)
}

// makeAbove makes the folders of the user and the workspace.
func (s *Store) makeAbove(dir, workspace string) error {
	workspaceDir := filepath.Dir(dir)
	userDir := filepath.Dir(workspaceDir)
	label := filepath.Join(workspaceDir, workspaceName)
	if isFolderOf(userDir, 0) && isFolderOf(workspaceDir, 0) && isLabel(label, workspace) {
		return nil
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	for _, folder := range []string{userDir, workspaceDir} {
		if isFolderOf(folder, 0) {
			continue
		}
		if _, err := filetree.Remove(context.Background(), folder); err != nil {
			return err
		}
		if err := os.Mkdir(folder, 0o700); err != nil {
			return err
		}
	}
	if _, err := filetree.Remove(context.Background(), label); err != nil {
		return err
	}
	return os.WriteFile(label, []byte(workspace), 0o600)
}

func isFolderOf(path string, uid uint32) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR && stat.Uid == uid
}

func isLabel(path, workspace string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == int64(len(workspace))
}

// sound reports whether a layer is whole, and has lost nothing to a crash of the machine.
func (s *Store) sound(dir string, uid uint32) bool {
	if !isFolderOf(dir, 0) || !isFolderOf(filepath.Join(dir, upperName), uid) {
		return false
	}
	boot, err := os.Readlink(filepath.Join(dir, dirtyName))
	return (boot == s.boot || errors.Is(err, fs.ErrNotExist)) && isFolderOf(filepath.Join(dir, workName), 0)
}

// create makes work last, so that a layer that was left half made is not sound.
func (s *Store) create(dir string, user identity.User) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := s.markDirty(dir); err != nil {
		return err
	}
	upper := filepath.Join(dir, upperName)
	if err := os.Mkdir(upper, 0o700); err != nil {
		return err
	}
	if err := os.Lchown(upper, int(user.UID), int(user.GID)); err != nil {
		return err
	}
	return os.Mkdir(filepath.Join(dir, workName), 0o700)
}

// markDirty uses a link, which has no content to be written later than its name. A journal keeps changes of names in
// order, so the mark is on the disk before any file that the sandbox makes, with no wait here.
func (s *Store) markDirty(dir string) error {
	err := os.Symlink(s.boot, filepath.Join(dir, dirtyName))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
