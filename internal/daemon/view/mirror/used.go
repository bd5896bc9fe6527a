package mirror

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
)

// A process in a folder that is unmounted has no path any more, and that folder may be its workspace. So when a
// mirror ends, a bound folder that is in use is moved onto the real one. With no spare above it, it has no more
// rights there than the real one has.

// putBack is a mount that was moved so.
type putBack struct {
	name  string
	mount uint64
}

// usedIn lists the current folders and open files of the sandbox's processes that lie in a folder.
func (s *Set) usedIn(folder string) (used []string) {
	pids, _ := s.Processes() // one that is ending has none
	for _, pid := range pids {
		links := []string{"cwd"}
		numbers, _ := proc.Numbers(proc.Path(pid, "fd"))
		for _, number := range numbers {
			links = append(links, "fd/"+strconv.Itoa(number))
		}
		for _, link := range links {
			if name, err := os.Readlink(proc.Path(pid, link)); err == nil && glob.Within(name, folder) {
				used = append(used, name)
			}
		}
	}
	slices.Sort(used)
	return slices.Compact(used)
}

// undisturbed runs work, during which a folder's mirror is at another path, so that no process in there sees that.
func (s *Set) undisturbed(folder string, work func()) {
	if len(s.usedIn(folder)) > 0 {
		s.Still(work)
	} else {
		work()
	}
}

// putBackUsed is for a mirror that has been lifted. What it cannot move is unmounted with the rest.
func (s *Set) putBackUsed(m *mirror) {
	if m.shown == nil {
		return
	}
	shown, root := m.shown, s.root
	for _, name := range s.usedIn(m.stagePath()) {
		type pair struct {
			putBack
			mounted, place *os.File
		}
		found, err := asUser(s, []*os.File{shown, root}, func() (p pair, err error) {
			entry, stat := boundFolder(shown, strings.TrimPrefix(name, m.stagePath()))
			p.putBack = putBack{path.Join(m.folder, entry), stat.Mnt_id}
			if p.mounted, err = openBeneath(shown, entry, pathOnly|unix.O_DIRECTORY, 0); err != nil {
				return p, err
			}
			p.place, err = openBeneath(root, "."+p.name, pathOnly, 0)
			if err == nil && !sameFile(p.mounted, p.place) {
				err = os.ErrNotExist
			}
			return p, err
		})
		if err == nil {
			err = s.Inside(func() error { return move(found.mounted, found.place) })
		}
		if err == nil {
			s.putBack = append(s.putBack, found.putBack)
		}
		closeAll([]*os.File{found.mounted, found.place})
	}
}

// boundFolder returns the first mount on the way to a name in a spare, or "".
func boundFolder(shown *os.File, name string) (entry string, stat unix.Statx_t) {
	for part := range strings.SplitSeq(strings.TrimPrefix(name, "/"), "/") {
		entry = path.Join(entry, part)
		stat, err := statOf(shown, entry)
		if err == nil && isMount(&stat) {
			return entry, stat
		}
	}
	return "", stat
}

// release unmounts those that were put back and are no longer in use, since a mount point cannot be renamed.
func (s *Set) release() {
	s.putBack = slices.DeleteFunc(s.putBack, func(p putBack) bool {
		root := s.root
		parent, err := asUser(s, []*os.File{root}, func() (*os.File, error) {
			parent, err := openBeneath(root, "."+path.Dir(p.name), pathOnly|unix.O_DIRECTORY, 0)
			if err != nil {
				return nil, err
			}
			if stat, err := statOf(parent, path.Base(p.name)); err != nil || stat.Mnt_id != p.mount {
				return parent, os.ErrNotExist
			}
			return parent, nil
		})
		if err != nil {
			parent.Close() // which may be nil
			return false
		}
		defer parent.Close()
		name := "/proc/self/fd/" + strconv.Itoa(descriptor(parent)) + "/" + path.Base(p.name)
		return s.Inside(func() error { return unix.Unmount(name, unix.UMOUNT_NOFOLLOW) }) == nil
	})
}
