package broker

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// trail collects the names that a walk passes through.
type trail struct {
	locks []nameLock
	// broken says that one of them could not be told.
	broken bool
}

// pass notes a step that resolve has made from the folder at path from.
func (t *trail) pass(p *place, from string) {
	dir, entry := p.dir, strings.TrimSuffix(p.entry, "/")
	if entry == ".." { // it leads to the same folder for as long as the one below keeps its name there
		dir, entry = p.fd, path.Base(from)
		var below, named unix.Stat_t
		found := unix.Fstat(p.dir, &below) == nil && unix.Fstatat(dir, entry, &named, unix.AT_SYMLINK_NOFOLLOW) == nil
		t.broken = t.broken || !found || !sameFile(&below, &named)
	}
	lock, _, err := lockFor(dir, entry)
	lock.shared = true
	t.locks = append(t.locks, lock)
	t.broken = t.broken || err != nil
}

// resolveAndHold resolves a name that the kernel is to walk again. If held is true, no sandbox can make it
// lead to another place until the call is over. Otherwise only its last part is locked.
func (c *call) resolveAndHold(n name) (p place, held bool, err error) {
	var before, after trail
	if _, err := c.walk(n, asEntry, &before); err != nil {
		return p, false, err
	}
	if err := c.lock(slices.Clone(before.locks)...); err != nil {
		return p, false, err
	}
	p, err = c.walk(n, asEntry, &after)
	if err != nil || p.exists() {
		return p, false, err
	}
	if !p.viaProc && !after.broken && slices.Equal(before.locks, after.locks) {
		return p, true, nil
	}
	c.locks.unlock()
	return p, false, c.lockEntry(&p)
}
