package broker

import (
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// git removes a file before it writes the new content. If that is refused, the old is put back, but only at git's next
// trap. Until then git must find no file, or it would note the old one in its index as having the new content.

const maxRemoved = 8

// removal is an autoloaded file that was let go.
type removal struct {
	path string
	content
	// owedTo is the process whose checkout of it was refused, or 0.
	owedTo int
}

// removals has the last few, the latest first.
type removals struct {
	owing atomic.Bool
	mu    sync.Mutex
	list  []removal
}

func (r *removals) note(latest removal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.list = slices.Insert(r.list[:min(len(r.list), maxRemoved-1)], 0, latest)
}

func (r *removals) owe(pid int, path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.list, func(old removal) bool { return old.path == path }); i >= 0 {
		r.list[i].owedTo = pid
		r.owing.Store(true)
	}
}

// take returns what is owed to a process, if anything is.
func (r *removals) take(pid int) (owed removal, found bool) {
	if !r.owing.Load() {
		return owed, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.list, func(old removal) bool { return old.owedTo == pid }); i >= 0 {
		owed, found = r.list[i], true
		r.list[i].owedTo = 0
	}
	r.owing.Store(slices.ContainsFunc(r.list, func(old removal) bool { return old.owedTo != 0 }))
	return owed, found
}

func (b *broker) putBack(pid int) {
	owed, found := b.removed.take(pid)
	if !found {
		return
	}
	c := b.ownCall(&audit.Actor{PID: pid})
	defer c.closeLocks()
	defer c.release()
	p, err := c.resolve(name{owed.path, unix.AT_FDCWD}, asEntry)
	if err == nil && p.path == owed.path && !p.exists() && c.checkReplaceable(&p) == nil {
		_ = c.putCopy(&p, owed.content) // the refusal has been told, and a commit has the file
	}
}
