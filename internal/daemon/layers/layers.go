// Package layers keeps what sandboxes have written to their cache folders: the upper halves of their overlays.
//
//	UID/WORKSPACE/workspace      holds the workspace's path; the folder is named by a hash of that
//	UID/WORKSPACE/LAYOUT/        a layer, named by a hash of its layout; its mtime is its last use
//	UID/WORKSPACE/LAYOUT/upper   the user's files
//	UID/WORKSPACE/LAYOUT/work    overlayfs's own
//	UID/WORKSPACE/LAYOUT/dirty   a link whose text is the boot's id, until all of the layer is known to be on the disk
//	UID/discarded-*              what waits to be removed
//
// Only root can enter the top folder.
package layers

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/linux/proc"
)

const (
	upperName       = "upper"
	workName        = "work"
	dirtyName       = "dirty"
	workspaceName   = "workspace"
	discardedPrefix = "discarded-"
)

// Store is the folder of all users' layers.
type Store struct {
	dir    string
	boot   string
	sync   func(dir string) error
	work   chan struct{} // wakes the tender
	tender *tender

	mu       sync.Mutex
	users    map[string]int  // of each layer that is in use, by its folder
	settling map[string]bool // the layers that have not been used since a syncfs began
	removals map[uint32]*sync.Mutex
}

// Open never fails, so that a full disk keeps no sandbox from being adopted. The folder is made with the first layer.
func Open(dir string) *Store {
	if err := ProvideMedium(dir, 0o700); err != nil {
		slog.Error("sandboxes with cache folders will not start", "error", err)
	}
	return &Store{
		dir: dir, boot: proc.BootID(), sync: syncFileSystem, work: make(chan struct{}, 1),
		users: map[string]int{}, settling: map[string]bool{}, removals: map[uint32]*sync.Mutex{},
	}
}

// Layer is one use of a layer.
type Layer struct {
	store    *Store
	dir      string
	released bool // under the store's lock
}

// Upper is the overlay's upperdir. It belongs to the user.
func (l *Layer) Upper() string { return filepath.Join(l.dir, upperName) }

// Work is the overlay's workdir.
func (l *Layer) Work() string { return filepath.Join(l.dir, workName) }

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

func (s *Store) userDir(uid uint32) string {
	return filepath.Join(s.dir, strconv.FormatUint(uint64(uid), 10))
}

func (s *Store) layerDir(uid uint32, workspace, layout string) string {
	return filepath.Join(s.userDir(uid), hash(workspace), hash(layout))
}

// Use finds or makes a layer, and keeps it from being removed until it is released. Layout is any text that tells the
// workspace's layers apart. A layer that nobody uses is made ready for a volatile mount: if it is damaged, or the
// machine went down before it was written out, an empty one takes its place. One that is in use is left as it is.
func (s *Store) Use(user identity.User, workspace, layout string) (*Layer, error) {
	dir := s.layerDir(user.UID, workspace, layout)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users[dir] == 0 {
		if err := s.prepare(dir, user, workspace); err != nil {
			return nil, s.explain(err)
		}
	}
	return s.hold(dir), nil
}

// Resume is Use for a layer that an adopted sandbox still has mounted. It clears nothing.
func (s *Store) Resume(user identity.User, workspace, layout string) *Layer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hold(s.layerDir(user.UID, workspace, layout))
}

func (s *Store) hold(dir string) *Layer {
	s.users[dir]++
	delete(s.settling, dir)
	setLastUse(dir, time.Now())
	return &Layer{store: s, dir: dir}
}

// Release ends this use, once the sandbox's mounts are gone. A second call does nothing.
func (l *Layer) Release() {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.released {
		return
	}
	l.released = true
	setLastUse(l.dir, time.Now())
	s.users[l.dir]--
	if s.users[l.dir] == 0 {
		delete(s.users, l.dir)
		s.wake()
	}
}

// setLastUse may fail: the layer is then only taken for older than it is.
func setLastUse(dir string, when time.Time) {
	at := unix.NsecToTimespec(when.UnixNano())
	_ = unix.UtimesNanoAt(unix.AT_FDCWD, dir, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}

func (s *Store) explain(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("the disk of %s has no room for the caches' layer (%w); make room, as with "+
			"`agentctl clean --all`", s.dir, err)
	}
	return fmt.Errorf("prepare the caches' layer: %w", err)
}
