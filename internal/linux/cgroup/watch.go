package cgroup

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Watcher tells when groups may have become empty.
type Watcher struct {
	fd   int
	file *os.File

	mu      sync.Mutex
	changed map[int32]func()
}

// NewWatcher starts a Watcher.
func NewWatcher() (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watch cgroups (see fs.inotify.max_user_instances): %w", err)
	}
	w := &Watcher{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), changed: map[int32]func(){}}
	go w.read()
	return w, nil
}

// Watch calls changed, which must not block, after each change of g's state until stop is called.
func (w *Watcher) Watch(g Group, changed func()) (stop func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	id, err := unix.InotifyAddWatch(w.fd, g.File("cgroup.events"), unix.IN_MODIFY)
	if err != nil {
		return nil, fmt.Errorf("watch a cgroup (see fs.inotify.max_user_watches): %w", err)
	}
	w.changed[int32(id)] = changed
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.changed, int32(id))
		_, _ = unix.InotifyRmWatch(w.fd, uint32(id)) // gone already if the group is
	}, nil
}

func (w *Watcher) read() {
	buf := make([]byte, 256*unix.SizeofInotifyEvent) // events about a file carry no name
	for {
		n, err := w.file.Read(buf)
		if err != nil {
			return
		}
		w.mu.Lock()
		for at := 0; at < n; at += unix.SizeofInotifyEvent {
			id := int32(binary.NativeEndian.Uint32(buf[at:]))
			if changed := w.changed[id]; changed != nil {
				changed()
			} else if id < 0 { // the queue overflowed
				for _, changed := range w.changed {
					changed()
				}
			}
		}
		w.mu.Unlock()
	}
}
