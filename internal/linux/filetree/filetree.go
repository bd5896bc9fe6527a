// Package filetree measures and removes folders that a sandbox has filled. They may be of any depth, hold any modes,
// and change meanwhile. It follows no link, enters no mount, and opens nothing but folders.
package filetree

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/identity"
)

const (
	// batch is how many names are read at a time.
	batch = 1024
	// blockSize is the unit of Stat_t.Blocks.
	blockSize = 512
)

var (
	errMoved = errors.New("a folder in it was moved meanwhile")
	errMount = errors.New("something is mounted in it; unmount that")
)

// Size returns how much of the disk path and all beneath it take. Only the folders above path must be trusted.
func Size(ctx context.Context, path string) (int64, error) {
	w := walk{ctx: ctx}
	err := w.run(path)
	return w.bytes, wrap("measure", path, err)
}

// Remove removes path and all beneath it, and returns how much of the disk that freed. Each folder is emptied with
// the rights of its owner. What cannot be removed stays, and is the error. Only the folders above path must be trusted.
func Remove(ctx context.Context, path string) (int64, error) {
	w := walk{ctx: ctx, removes: true}
	err := w.run(path)
	return w.bytes, wrap("remove", path, err)
}

// wrap names only the top: the names beneath it are a sandbox's text.
func wrap(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// walk holds one folder open at a time, so that no depth uses up descriptors or makes a path too long.
type walk struct {
	ctx     context.Context
	removes bool
	here    *os.File
	trail   []folder // from the folder above the top, down to here
	bytes   int64
	failed  error // the first entry that was passed over
}

type folder struct {
	name      string
	dev, ino  uint64
	owner     identity.User
	bytes     int64
	unvisited []string // the folders in it
}

func (w *walk) run(path string) error {
	above, err := unix.Open(filepath.Dir(path), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		w.note(err)
		return w.failed
	}
	defer func() { w.here.Close() }()
	if _, err := w.push(above, ""); err != nil {
		return err
	}
	w.visit([]string{filepath.Base(path)})
	for err == nil {
		current := w.current()
		switch {
		case w.ctx.Err() != nil:
			return w.ctx.Err()
		case len(current.unvisited) > 0:
			name := current.unvisited[0]
			current.unvisited = current.unvisited[1:]
			err = w.descend(name)
		case len(w.trail) > 1:
			err = w.climb()
		default:
			return w.failed
		}
	}
	return err
}

func (w *walk) current() *folder { return &w.trail[len(w.trail)-1] }
func (w *walk) fd() int          { return int(w.here.Fd()) }

// note keeps the first error. That something is gone already is none.
func (w *walk) note(err error) {
	switch {
	case errors.Is(err, unix.ENOENT):
	case errors.Is(err, unix.EXDEV), errors.Is(err, unix.EBUSY):
		w.failed = cmp.Or(w.failed, errMount)
	default:
		w.failed = cmp.Or(w.failed, err)
	}
}

// moveTo makes fd the open folder.
func (w *walk) moveTo(fd int) (stat unix.Stat_t, err error) {
	if w.here != nil {
		w.here.Close()
	}
	w.here = os.NewFile(uintptr(fd), "folder")
	err = unix.Fstat(fd, &stat)
	return stat, err
}

func (w *walk) push(fd int, name string) (mode uint32, err error) {
	stat, err := w.moveTo(fd)
	w.trail = append(w.trail, folder{
		name: name, dev: stat.Dev, ino: stat.Ino, bytes: stat.Blocks * blockSize,
		owner: identity.User{UID: stat.Uid, GID: stat.Gid},
	})
	return stat.Mode, err
}

// descend enters a folder, and deals with all in it but its folders.
func (w *walk) descend(name string) error {
	fd, err := unix.Openat2(w.fd(), name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		w.note(err)
		return nil
	}
	mode, err := w.push(fd, name)
	if err != nil {
		return err
	}
	if w.removes && mode&unix.S_IRWXU != unix.S_IRWXU {
		w.asOwner(func() { w.note(unix.Fchmod(fd, unix.S_IRWXU)) })
	}
	for w.ctx.Err() == nil {
		names, err := w.here.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			w.note(err)
			break
		}
		w.visit(names)
	}
	return nil
}

// visit counts or removes entries of the open folder, and keeps the folders among them for later.
func (w *walk) visit(names []string) {
	sizes := map[string]int64{}
	for _, name := range names {
		var stat unix.Stat_t
		err := unix.Fstatat(w.fd(), name, &stat, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT)
		switch {
		case err != nil:
			w.note(err)
		case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			w.current().unvisited = append(w.current().unvisited, name)
		case !w.removes:
			w.bytes += stat.Blocks * blockSize / max(int64(stat.Nlink), 1) // each name bears its share
		case stat.Nlink > 1:
			w.asOwner(func() { w.unlink(name, 0, 0) }) // at once, so that the last name is seen to be the last
		default:
			sizes[name] = stat.Blocks * blockSize
		}
	}
	if len(sizes) == 0 {
		return
	}
	w.asOwner(func() {
		for name, size := range sizes {
			w.unlink(name, 0, size)
		}
	})
}

// climb goes back to the folder that the walk came from, and counts or removes the one that it leaves.
func (w *walk) climb() error {
	left := *w.current()
	w.trail = w.trail[:len(w.trail)-1]
	fd, err := unix.Openat(w.fd(), "..", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	stat, err := w.moveTo(fd)
	switch {
	case err != nil:
		return err
	case stat.Dev != w.current().dev || stat.Ino != w.current().ino:
		return errMoved
	case w.removes:
		w.asOwner(func() { w.unlink(left.name, unix.AT_REMOVEDIR, left.bytes) })
	default:
		w.bytes += left.bytes
	}
	return nil
}

func (w *walk) unlink(name string, flags int, size int64) {
	if err := unix.Unlinkat(w.fd(), name, flags); err != nil {
		w.note(err)
		return
	}
	w.bytes += size
}

// asOwner runs do with the rights of the open folder's owner.
func (w *walk) asOwner(do func()) {
	owner := w.current().owner
	if int(owner.UID) == os.Geteuid() {
		do()
		return
	}
	w.note(owner.Do(do))
}
