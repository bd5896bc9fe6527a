package layers

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/filetree"
)

var errInUse = errors.New("another sandbox uses the layer of its caches")

// Discard releases a layer that could not be mounted, and throws it away: the next Use makes an empty one.
// If another sandbox uses it, it stays, and that is the error.
func (l *Layer) Discard() error {
	l.Release()
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	_, _, err := l.store.discard(l.dir)
	return err
}

// discard takes a layer out of the way in one step, so that no sandbox ever gets half of one, and returns where it
// waits for removal. On a disk that is too full even for a new name it is removed at once. The store must be locked.
func (s *Store) discard(dir string) (waste string, freed int64, err error) {
	if s.users[dir] > 0 {
		return "", 0, errInUse
	}
	delete(s.settling, dir)
	waste = filepath.Join(filepath.Dir(filepath.Dir(dir)), discardedPrefix+rand.Text())
	err = unix.Rename(dir, waste)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		s.wake()
		return waste, 0, nil
	}
	freed, err = filetree.Remove(context.Background(), dir)
	return waste, freed, err
}

// remove removes a layer unless it is in use, and returns how much that freed.
func (s *Store) remove(ctx context.Context, dir string) (int64, error) {
	s.mu.Lock()
	waste, freed, err := s.discard(dir)
	s.mu.Unlock()
	if err != nil {
		return freed, err
	}
	later, err := filetree.Remove(ctx, waste)
	return freed + later, err
}
