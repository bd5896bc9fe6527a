// Package follow tells the daemon when a user's files change.
package follow

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/rawfd"
	"github.com/agentd/agentd/internal/text"
)

// The changes in a folder that can be watched.
const (
	// Entries are names that come, go or are replaced.
	Entries = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE
	// Writes change a file that may stay open.
	Writes = unix.IN_MODIFY
	// Saves are files that are closed after writing.
	Saves = unix.IN_CLOSE_WRITE
	// Attributes are modes, owners and times that are set.
	Attributes = unix.IN_ATTRIB

	// folderGone is reported to every watch.
	folderGone = unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_UNMOUNT
)

// Follower tells of changes in folders. A daemon has one, since a user may have few inotify instances. Its zero
// value is ready.
type Follower struct {
	mu      sync.Mutex
	inotify *os.File
	watches map[int32][]*watch
	// removals counts the kernel's watches that were given up.
	removals int
}

type watch struct {
	changes uint32
	names   []string
	wake    chan<- struct{}
}

// Watch sends on wake, without waiting, when one of the names in an open folder changes, or any if none is given.
// It does so too when the folder itself goes, and when changes may have been missed. Call it with the rights of the
// folder's user.
func (f *Follower) Watch(folder int, changes uint32, wake chan<- struct{}, names ...string) (stop func(), err error) {
	w := &watch{changes, names, wake}
	for {
		inotify, removals, err := f.open()
		if err != nil {
			return nil, err
		}
		// This can hang with the folder's file system, so no lock is held.
		number, err := addWatch(inotify, folder, changes)
		if err != nil {
			return nil, err
		}
		if f.register(number, w, removals) {
			return func() { f.unregister(number, w) }, nil
		}
	}
}

func (f *Follower) open() (inotify *os.File, removals int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inotify == nil {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return nil, 0, text.WithRemedy(fmt.Errorf("start inotify: %w", err), "raise fs.inotify.max_user_instances")
		}
		f.inotify, f.watches = os.NewFile(uintptr(fd), "inotify"), map[int32][]*watch{}
		go f.read(f.inotify)
	}
	return f.inotify, f.removals, nil
}

func addWatch(inotify *os.File, folder int, changes uint32) (int32, error) {
	if err := unix.Faccessat2(folder, "", unix.R_OK, unix.AT_EMPTY_PATH|unix.AT_EACCESS); err != nil {
		return 0, err
	}
	var number int
	err := rawfd.Use(inotify, func(fd int) (err error) {
		mask := changes | folderGone | unix.IN_MASK_ADD | unix.IN_ONLYDIR
		// The calling thread may be in a container, whose /proc does not have the daemon.
		added := make(chan error)
		go func() {
			number, err = unix.InotifyAddWatch(fd, fmt.Sprint("/proc/self/fd/", folder), mask)
			added <- err
		}()
		return <-added
	})
	if errors.Is(err, unix.ENOSPC) {
		err = text.WithRemedy(errors.New("no more folders can be watched"), "raise fs.inotify.max_user_watches")
	}
	return int32(number), err
}

// register reports false if the kernel's watch, which all who watch one folder share, may have gone meanwhile.
func (f *Follower) register(number int32, w *watch, removals int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if removals != f.removals {
		return false
	}
	f.watches[number] = append(f.watches[number], w)
	return true
}

func (f *Follower) unregister(number int32, w *watch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watches[number] = slices.DeleteFunc(f.watches[number], func(other *watch) bool { return other == w })
	if len(f.watches[number]) > 0 {
		return
	}
	delete(f.watches, number)
	f.removals++
	_ = rawfd.Use(f.inotify, func(fd int) error { // it fails if the folder has gone, and the watch with it
		_, err := unix.InotifyRmWatch(fd, uint32(number))
		return err
	})
}

func (f *Follower) read(inotify *os.File) {
	buf := make([]byte, 16<<10)
	for {
		size, err := inotify.Read(buf)
		if err != nil {
			return
		}
		for rest := buf[:size]; len(rest) > 0; {
			var event unix.InotifyEvent
			header, _ := binary.Decode(rest, binary.NativeEndian, &event) // the kernel gives whole events
			end := header + int(event.Len)
			f.tell(event, string(bytes.TrimRight(rest[header:end], "\x00")))
			rest = rest[end:]
		}
	}
}

func (f *Follower) tell(event unix.InotifyEvent, name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if event.Mask&unix.IN_Q_OVERFLOW != 0 {
		for _, watches := range f.watches {
			for _, w := range watches {
				w.signal()
			}
		}
	}
	for _, w := range f.watches[event.Wd] {
		named := len(w.names) == 0 || slices.Contains(w.names, name)
		if event.Mask&folderGone != 0 || named && event.Mask&w.changes != 0 {
			w.signal()
		}
	}
}

func (w *watch) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Close ends all watches.
func (f *Follower) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inotify != nil {
		f.inotify.Close()
	}
}
