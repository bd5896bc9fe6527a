package resolver

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// watchedFile is a file that is parsed again when it has changed or been replaced. Until then get
// returns the same pointer.
type watchedFile[T any] struct {
	path  string
	parse func([]byte) *T

	mu      sync.Mutex
	version fileVersion
	certain bool   // that any later change will show as another version
	text    []byte // kept until the version is certain
	value   *T
}

type fileVersion struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

func (f *watchedFile[T]) get() *T {
	f.mu.Lock()
	defer f.mu.Unlock()
	var stat unix.Stat_t
	_ = unix.Stat(f.path, &stat) // a missing file is an empty one
	now := fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Ctim}
	if f.certain && now == f.version {
		return f.value
	}
	// A second change within the clock's tick would look like none, so a fresh file is read again.
	f.certain = time.Since(time.Unix(stat.Ctim.Unix())).Abs() > 20*time.Millisecond
	text, err := os.ReadFile(f.path)
	if err != nil && now != (fileVersion{}) { // such as for want of a descriptor
		f.certain = false
		if f.value != nil {
			return f.value
		}
	}
	if f.value == nil || now != f.version || !bytes.Equal(text, f.text) {
		f.value = f.parse(text)
		f.version, f.text = now, text
	}
	if f.certain {
		f.text = nil
	}
	return f.value
}

// watch calls changed whenever the file at path may have been written or replaced. It returns only
// if it fails.
func watch(path string, changed func()) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return err
	}
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	var watches []int
	buffer := make([]byte, 4096)
	for {
		stale := watches
		if watches, err = addWatches(fd, path); err != nil {
			return err
		}
		for _, w := range stale {
			if !slices.Contains(watches, w) {
				_, _ = unix.InotifyRmWatch(fd, uint32(w)) // it may have gone with its file
			}
		}
		changed()
		if _, err := events.Read(buffer); err != nil {
			return err
		}
	}
}

// addWatches watches the folder of each symlink on the way to a file, and then the file itself,
// which may be mounted from elsewhere.
func addWatches(fd int, path string) (watches []int, err error) {
	const maxLinks = 8
	add := func(path string, mask uint32) {
		if w, failure := unix.InotifyAddWatch(fd, path, mask); failure == nil {
			watches = append(watches, w)
		} else if failure != unix.ENOENT && failure != unix.ENOTDIR && failure != unix.ELOOP {
			err = errors.Join(err, failure)
		}
	}
	for range maxLinks {
		dir, _ := filepath.Split(path) // not cleaned, since .. may follow a symlink
		add(dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVED_FROM|unix.IN_MOVED_TO)
		target, notLink := os.Readlink(path)
		if notLink != nil {
			break
		}
		path = target
		if !filepath.IsAbs(target) {
			path = dir + target
		}
	}
	add(path, unix.IN_MODIFY|unix.IN_ATTRIB|unix.IN_MOVE_SELF)
	return watches, err
}
