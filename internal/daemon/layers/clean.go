package layers

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
)

// Cleaned says what became of one workspace's layers.
type Cleaned struct {
	// Workspace is "" if its path was lost.
	Workspace string
	// Removed layers freed so many bytes. Those in use were left.
	Removed, InUse int
	Freed          int64
}

// Clean removes a user's layers for one workspace, but for those in use.
func (s *Store) Clean(ctx context.Context, uid uint32, workspace string) ([]Cleaned, error) {
	dir := filepath.Join(s.userDir(uid), hash(workspace))
	return s.clean(ctx, uid, func(workspaceDir string) bool { return workspaceDir == dir })
}

// CleanAll is Clean for each of the user's workspaces.
func (s *Store) CleanAll(ctx context.Context, uid uint32) ([]Cleaned, error) {
	return s.clean(ctx, uid, func(string) bool { return true })
}

func (s *Store) clean(ctx context.Context, uid uint32, chosen func(workspaceDir string) bool) ([]Cleaned, error) {
	unlock := s.lockRemovals(uid)
	defer unlock()
	defer s.prune(uid)
	err := s.removeWaste(ctx, uid)
	var all []Cleaned
	workspaceDirs, _ := s.contents(uid)
	for _, dir := range workspaceDirs {
		if !chosen(dir) {
			continue
		}
		done, failed := s.cleanWorkspace(ctx, dir)
		err = errors.Join(err, failed)
		if done.Removed+done.InUse > 0 {
			all = append(all, done)
		}
	}
	slices.SortFunc(all, func(a, b Cleaned) int { return cmp.Compare(a.Workspace, b.Workspace) })
	return all, err
}

func (s *Store) cleanWorkspace(ctx context.Context, dir string) (done Cleaned, err error) {
	done.Workspace = workspaceOf(dir)
	for _, layer := range layersIn(dir) {
		freed, failed := s.remove(ctx, layer.dir)
		done.Freed += freed
		switch {
		case errors.Is(failed, errInUse):
			done.InUse++
		case failed != nil:
			err = errors.Join(err, failed)
		default:
			done.Removed++
		}
	}
	return done, err
}
