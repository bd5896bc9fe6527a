package layers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/rawfd"
)

// dirtySince returns the id of the boot in which a layer was last changed, or "" if all of it is on the disk.
func dirtySince(dir string) string {
	if !isFolderOf(dir, 0) {
		return ""
	}
	boot, _ := os.Readlink(filepath.Join(dir, dirtyName))
	return boot
}

// settle writes out the layers that nobody uses, with one syncfs for all, and marks them as clean.
func (s *Store) settle() error {
	var dirty []string
	for _, uid := range s.uids() {
		workspaceDirs, _ := s.contents(uid)
		for _, layer := range layersIn(workspaceDirs...) {
			if s.startSettling(layer.dir) {
				dirty = append(dirty, layer.dir)
			}
		}
	}
	if len(dirty) == 0 {
		return nil
	}
	if err := s.sync(s.dir); err != nil {
		return fmt.Errorf("write the caches' layers to the disk: %w", err)
	}
	var err error
	for _, dir := range dirty {
		err = errors.Join(err, s.markClean(dir))
	}
	return err
}

func (s *Store) startSettling(dir string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users[dir] > 0 || dirtySince(dir) != s.boot {
		return false
	}
	s.settling[dir] = true
	return true
}

// markClean leaves a layer dirty if it was used while it was being written out.
func (s *Store) markClean(dir string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.settling[dir] {
		return nil
	}
	delete(s.settling, dir)
	before, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	defer setLastUse(dir, before.ModTime())
	return os.Remove(filepath.Join(dir, dirtyName))
}

func syncFileSystem(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return rawfd.Use(folder, unix.Syncfs)
}
