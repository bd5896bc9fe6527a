package layers

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/filetree"
)

// stored is a layer as it was found on the disk.
type stored struct {
	dir     string
	lastUse time.Time
}

// uids lists the users who have a folder.
func (s *Store) uids() (uids []uint32) {
	entries, _ := os.ReadDir(s.dir) // it is missing until the first layer
	for _, entry := range entries {
		if uid, err := strconv.ParseUint(entry.Name(), 10, 32); err == nil && entry.IsDir() {
			uids = append(uids, uint32(uid))
		}
	}
	return uids
}

// entries lists a folder of the store's own. A link in its place holds nothing.
func entries(dir string) []fs.DirEntry {
	folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	defer folder.Close()
	found, _ := folder.ReadDir(0) // what was read before an error still counts
	return found
}

// contents returns the folders of a user's workspaces, and all else in the user's folder, which is to be removed.
func (s *Store) contents(uid uint32) (workspaceDirs, waste []string) {
	for _, entry := range entries(s.userDir(uid)) {
		path := filepath.Join(s.userDir(uid), entry.Name())
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), discardedPrefix) {
			workspaceDirs = append(workspaceDirs, path)
		} else {
			waste = append(waste, path)
		}
	}
	return workspaceDirs, waste
}

func layersIn(workspaceDirs ...string) (found []stored) {
	for _, dir := range workspaceDirs {
		for _, entry := range entries(dir) {
			if info, err := entry.Info(); err == nil && entry.Name() != workspaceName {
				found = append(found, stored{dir: filepath.Join(dir, entry.Name()), lastUse: info.ModTime()})
			}
		}
	}
	return found
}

// workspaceOf returns the path of the workspace that a folder is for, or "" if that was lost.
func workspaceOf(workspaceDir string) string {
	label := filepath.Join(workspaceDir, workspaceName)
	if info, err := os.Lstat(label); err != nil || !info.Mode().IsRegular() || info.Size() > unix.PathMax {
		return ""
	}
	path, _ := os.ReadFile(label)
	return string(path)
}

func (s *Store) inUse(dir string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.users[dir] > 0
}

// lockRemovals lets one caller at a time remove what is a user's. No start waits for it.
func (s *Store) lockRemovals(uid uint32) (unlock func()) {
	s.mu.Lock()
	if s.removals[uid] == nil {
		s.removals[uid] = new(sync.Mutex)
	}
	lock := s.removals[uid]
	s.mu.Unlock()
	lock.Lock()
	return lock.Unlock
}

// removeWaste removes what has been discarded.
func (s *Store) removeWaste(ctx context.Context, uid uint32) (err error) {
	_, waste := s.contents(uid)
	for _, path := range waste {
		_, failed := filetree.Remove(ctx, path)
		err = errors.Join(err, failed)
	}
	return err
}

// prune removes the folders of a user's workspaces that have no layer left, and then the user's if that is empty.
func (s *Store) prune(uid uint32) {
	workspaceDirs, _ := s.contents(uid)
	for _, dir := range workspaceDirs {
		s.pruneWorkspace(dir)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = unix.Rmdir(s.userDir(uid)) // it fails unless the folder is empty
}

func (s *Store) pruneWorkspace(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(layersIn(dir)) == 0 {
		_, _ = filetree.Remove(context.Background(), dir) // the next sweep tries again
	}
}
