package broker

import (
	"sync"

	"golang.org/x/sys/unix"
)

// maxOwnLinks bounds the files that are remembered. Any more are taken for another's, which is safe.
const maxOwnLinks = 1 << 16

// ownLinks are the files to which the sandbox gave a second name while they had only one.
type ownLinks struct {
	mu    sync.Mutex
	files map[lifetimeID]*nameCount
}

// lifetimeID includes the birth of a file, since its number is given out again.
type lifetimeID struct {
	fileID
	born unix.StatxTimestamp
}

// nameCount is how many names a file has if nobody else has added one. It is locked while the sandbox changes that.
type nameCount struct {
	sync.Mutex
	names uint32
}

func lifetimeOf(p *place) lifetimeID {
	var stat unix.Statx_t
	_ = unix.Statx(p.fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_BTIME, &stat) // not all keep one
	return lifetimeID{fileID{p.stat.Dev, p.stat.Ino}, stat.Btime}
}

func (l *ownLinks) isEmpty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.files) == 0
}

// countOf returns nil for a file that is not remembered.
func (l *ownLinks) countOf(p *place) *nameCount {
	if !p.is(unix.S_IFREG) || l.isEmpty() {
		return nil
	}
	id := lifetimeOf(p)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.files[id]
}

// remember is for a file that has one name.
func (l *ownLinks) remember(p *place) {
	id := lifetimeOf(p)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.files[id] == nil && len(l.files) < maxOwnLinks {
		l.files[id] = &nameCount{names: 1}
	}
}

// accountFor reports whether the sandbox knows of all of a file's names.
func (l *ownLinks) accountFor(p *place) bool {
	count := l.countOf(p)
	if count == nil {
		return false
	}
	count.Lock()
	defer count.Unlock()
	stat, err := statMount(p.fd)
	return err == nil && stat.Nlink <= count.names
}

// adding runs a call that gives the file at p one more name.
func (l *ownLinks) adding(p *place, link func() error) error {
	count := l.countOf(p)
	if count == nil {
		return link()
	}
	count.Lock()
	defer count.Unlock()
	err := link()
	if err == nil {
		count.names++
	}
	return err
}

// removing runs a call that takes the name at p away, if there is one.
func (l *ownLinks) removing(p *place, remove func() error) error {
	count := l.countOf(p)
	if count == nil {
		return remove()
	}
	id := lifetimeOf(p)
	count.Lock()
	defer count.Unlock()
	if err := remove(); err != nil {
		return err
	}
	count.names = max(count.names, 1) - 1
	if count.names == 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.files, id)
	}
	return nil
}
