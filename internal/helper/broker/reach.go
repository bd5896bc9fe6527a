package broker

import (
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

// The kernel's name for an open file need not be its path, and does not say so. A file on a mount that has been taken
// away is named from the top of that mount, and one that was moved out of a bound folder is named "/".

// unreachable is put before such a name.
const unreachable = "/(unreachable)"

// mountTable knows the mounts of the sandbox's namespace. It reads them again only when they have changed.
type mountTable struct {
	// root is the mount that all paths start from, which needs no asking after.
	root uint64

	mu sync.Mutex
	// list is kept open: a poll tells whether it has changed since the last.
	list *os.File
	// ids is nil unless it is up to date.
	ids map[uint64]bool
}

func (t *mountTable) findRoot() {
	if id, isRoot := proc.MountOf(unix.AT_FDCWD, "/"); isRoot {
		t.root = id
	}
}

// has reports whether a mount is attached now. In doubt it is not.
func (t *mountTable) has(id uint64) bool {
	if id == t.root {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	changed, err := unix.Poll([]unix.PollFd{{Fd: int32(t.list.Fd()), Events: unix.POLLPRI}}, 0)
	if changed != 0 || err != nil || t.ids == nil {
		t.read()
	}
	return t.ids[id]
}

func (t *mountTable) read() {
	t.ids = nil
	mounts, err := proc.ReadMounts(t.list)
	if err != nil {
		return
	}
	t.ids = map[uint64]bool{}
	for _, mount := range mounts {
		t.ids[mount.ID] = true
	}
}

// sighting is what the kernel says of an open file.
type sighting struct {
	path string
	stat unix.Statx_t
	// rooted says that path certainly starts at the root. Something else may have been mounted over it.
	rooted bool
}

func (s *sighting) isFolder() bool { return s.stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// sight asks after the mount last: one that is attached by then was so all along, since none comes back.
func (c *call) sight(fd int) (s sighting, err error) {
	s.path, err = c.pathOf(fd)
	if err != nil || s.path == "" {
		return s, err
	}
	s.stat, err = statMount(fd)
	s.rooted = err == nil && s.path != "/" && c.mounts.has(s.stat.Mnt_id)
	return s, err
}

func statMount(fd int) (stat unix.Statx_t, err error) {
	const wanted = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_NLINK | unix.STATX_MNT_ID
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, wanted, &stat)
	return stat, err
}

// locate finds the path of a place that was reached through a descriptor.
func (c *call) locate(p *place) (err error) {
	const tries = 8 // the file may be renamed meanwhile
	var seen sighting
	for range tries {
		before := seen.path
		if seen, err = c.sight(p.fd); err != nil {
			return err
		}
		p.path = seen.path
		if p.path == "" || seen.rooted && (!c.hadMirrors() || seen.stat.Nlink == 0) || c.moveToActual(p, &seen) {
			return nil
		}
		if p.path == before {
			break
		}
	}
	switch {
	case seen.isFolder() && (seen.rooted || seen.stat.Nlink == 0):
		return unix.ENOENT
	case seen.isFolder():
		p.stray = true
		return strayError{unreachable + p.path, policy.Write}
	case seen.rooted || !c.policy.OnOwnMount(p.path) || c.coverMounts[seen.stat.Mnt_id] != "":
		p.path = unreachable + p.path
	}
	return nil // at a covered path it may be the host's file, which checkCover knows
}

func isUnreachable(name string) bool { return strings.HasPrefix(name, unreachable+"/") }
