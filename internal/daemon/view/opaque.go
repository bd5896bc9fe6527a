package view

import (
	"context"
	"errors"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/identity"
)

const (
	opaqueMark   = "trusted.overlay.opaque"
	redirectMark = "trusted.overlay.redirect"

	maxWalkTime  = 10 * time.Second
	maxWalkDepth = 32
	walkBatch    = 256 // entries
)

// walk takes the opaque mark off the folders that sandboxes have made in a layer, unless they replace a real one.
// The mask still picks what shows. What fails is left for the next walk.
type walk struct {
	user  identity.User
	upper string
	// covers has the real folder for each name in upper.
	covers map[string]string
	// idle says that no sandbox uses the layer. Until then a folder keeps its mark unless there is a real one to show:
	// overlayfs remembers the mark of a folder in use, and would not set it again if that were renamed over a real one.
	idle bool
}

// run may hang on a file system of the user's.
func (w walk) run(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maxWalkTime)
	defer cancel()
	upper, err := openListing(unix.AT_FDCWD, w.upper)
	if err != nil {
		return
	}
	defer upper.Close()
	for name, realPath := range w.covers {
		dir, err := openListing(int(upper.Fd()), name)
		if err == nil {
			w.descend(ctx, dir, realPath, 0)
			dir.Close()
		}
	}
}

func openListing(parent int, name string) (*os.File, error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (w walk) descend(ctx context.Context, dir *os.File, realPath string, depth int) {
	for depth < maxWalkDepth && ctx.Err() == nil {
		entries, err := dir.ReadDir(walkBatch)
		if err != nil {
			return
		}
		var names []string
		for _, e := range entries {
			if e.IsDir() {
				names = append(names, e.Name())
			}
		}
		for _, t := range w.twins(realPath, names) {
			if ctx.Err() != nil {
				return
			}
			child, err := openListing(int(dir.Fd()), t.name)
			if err != nil {
				continue
			}
			merges := reveal(int(child.Fd()), t)
			if merges {
				w.descend(ctx, child, path.Join(realPath, t.name), depth+1)
			}
			child.Close()
		}
	}
}

// twin is what the real cache has by the name of one of the layer's folders: a folder, or nothing.
type twin struct {
	name    string
	missing bool
	stat    unix.Statx_t
}

// twins looks in a real folder, with the user's rights. It leaves out the names that are to stay as they are.
func (w walk) twins(realPath string, names []string) (found []twin) {
	if len(names) == 0 {
		return nil
	}
	_ = w.user.Do(func() { // if it fails, none is found
		dir, err := openPath(realPath)
		if err != nil {
			return
		}
		defer unix.Close(dir.fd)
		for _, name := range names {
			const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT
			t := twin{name: name}
			err := unix.Statx(dir.fd, name, flags, unix.STATX_TYPE|unix.STATX_BTIME, &t.stat)
			t.missing = errors.Is(err, unix.ENOENT)
			if t.missing && w.idle || err == nil && t.stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				found = append(found, t)
			}
		}
	})
	return found
}

// reveal takes a folder's mark off unless its twin was there first. It reports whether the two are now merged.
func reveal(dir int, t twin) bool {
	if hasMark(dir, redirectMark) {
		return false
	}
	if !hasMark(dir, opaqueMark) {
		return !t.missing
	}
	if !t.missing && t.mayPrecede(dir) {
		return false
	}
	err := unix.Fremovexattr(dir, opaqueMark)
	return err == nil && !t.missing
}

func hasMark(dir int, mark string) bool {
	_, err := unix.Fgetxattr(dir, mark, nil)
	return err == nil
}

// mayPrecede is true where a file system keeps no birth times.
func (t twin) mayPrecede(dir int) bool {
	var own unix.Statx_t
	err := unix.Statx(dir, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &own)
	if err != nil || own.Mask&t.stat.Mask&unix.STATX_BTIME == 0 {
		return true
	}
	birth := func(stat unix.Statx_t) time.Time { return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)) }
	return birth(t.stat).Before(birth(own))
}
