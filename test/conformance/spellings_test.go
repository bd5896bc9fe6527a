//go:build e2e

package conformance

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

// right is what an operation needs, and what a place gives. Each includes those before it.
type right int

const (
	nothing right = iota
	reading
	writing
	deleting
)

// spelling is one way to ask for an operation, in a folder that holds "file", "dir" and "link".
type spelling struct {
	name  string
	needs right
	do    func(p *puppet) unix.Errno
}

// folderFD is the puppet's descriptor for that folder, and fileFD stands for one of "file".
const (
	folderFD = 100
	fileFD   = 101
)

func spell(needs right, name string, args ...any) spelling {
	return spelling{fmt.Sprint(name, args), needs, func(p *puppet) unix.Errno { return p.try(name, args...) }}
}

func spellOpen(needs right, name string, args ...any) spelling {
	return spelling{fmt.Sprint(name, args), needs, func(p *puppet) unix.Errno {
		return p.using(call(name, args...), nil)
	}}
}

// spellOn opens "file" as fileFD first.
func spellOn(flags int, needs right, name string, args ...any) spelling {
	return spelling{fmt.Sprint(name, args), needs, func(p *puppet) unix.Errno {
		return p.using(opening("file", flags), func(fd int) unix.Errno {
			p.must("dup3", fd, fileFD, 0)
			return p.try(name, args...)
		})
	}}
}

func spellings(uid int) []spelling {
	const (
		create, readOnly, byPath = unix.O_CREAT | unix.O_WRONLY, unix.O_RDONLY, unix.O_PATH
		noDump, xNoDump          = 0x40, 0x80 // FS_NODUMP_FL, FS_XFLAG_NODUMP
		setFSXAttr               = 0x401c5820
	)
	times, value := []int64{1, 2, 3, 4}, arg{Data: words(0, 3), Pointers: map[int]arg{0: {Data: []byte("new")}}}
	return []spelling{
		spellOpen(reading, "open", "file", readOnly),
		spellOpen(reading, "openat", folderFD, "link", readOnly),
		spellOpen(reading, "openat", folderFD, "dir", unix.O_DIRECTORY),
		spellOpen(writing, "open", "file", unix.O_WRONLY),
		spellOpen(writing, "open", "new", unix.O_CREAT, 0o666),
		spellOpen(deleting, "open", "file", unix.O_TRUNC),
		spellOpen(writing, "openat", folderFD, "link", unix.O_RDWR|unix.O_APPEND),
		spellOpen(writing, "openat", folderFD, "new", create|unix.O_TRUNC, 0o751),
		spellOpen(writing, "openat", folderFD, "dir", unix.O_TMPFILE|unix.O_RDWR, 0o600),
		spellOpen(deleting, "openat", folderFD, "file", unix.O_WRONLY|unix.O_TRUNC|1<<40),
		spellOpen(writing, "creat", "new", 0o666),
		spellOpen(deleting, "creat", "file", 0o666),
		spell(writing, "mkdir", "new", 0o777),
		spell(writing, "mkdirat", folderFD, "new/", 0o1750),
		spell(writing, "mknod", "new", unix.S_IFIFO|0o666, 0),
		spell(writing, "mknodat", folderFD, "new", unix.S_IFREG|0o640, 0),
		spell(writing, "symlink", "file", "new"),
		spell(writing, "symlinkat", "file", folderFD, "new"),
		spell(writing, "link", "file", "new"),
		spell(writing, "linkat", folderFD, "link", folderFD, "dir/new", unix.AT_SYMLINK_FOLLOW),
		spell(deleting, "unlink", "file"),
		spell(deleting, "rmdir", "dir"),
		spell(deleting, "unlinkat", folderFD, "link", 0),
		spell(deleting, "unlinkat", folderFD, "dir", unix.AT_REMOVEDIR),
		spell(deleting, "rename", "file", "dir/new"),
		spell(deleting, "renameat", folderFD, "link", folderFD, "file"),
		spell(deleting, "renameat2", folderFD, "dir", folderFD, "new", unix.RENAME_NOREPLACE),
		spell(deleting, "renameat2", folderFD, "file", folderFD, "dir", unix.RENAME_EXCHANGE),
		spell(deleting, "truncate", "link", 1),
		spellOn(unix.O_WRONLY, deleting, "ftruncate", fileFD, 1),
		spell(writing, "chmod", "link", 0o600),
		spellOn(readOnly, writing, "fchmod", fileFD, 0o600),
		spell(writing, "fchmodat", folderFD, "dir", 0o700),
		spell(writing, "fchmodat2", folderFD, "file", 0o600, unix.AT_SYMLINK_NOFOLLOW),
		spellOn(byPath, writing, "fchmodat2", fileFD, "", 0o600, unix.AT_EMPTY_PATH),
		spellOn(byPath, writing, "fchmodat", cwd, fmt.Sprint("/proc/self/fd/", fileFD), 0o600),
		spell(writing, "chown", "file", uid, uid),
		spell(writing, "lchown", "link", uid, -1),
		spellOn(readOnly, writing, "fchown", fileFD, -1, uid),
		spell(writing, "fchownat", folderFD, "file", uid, uid, 0),
		spellOn(byPath, writing, "fchownat", fileFD, "", uid, uid, unix.AT_EMPTY_PATH),
		spell(writing, "utime", "file", times[:2]),
		spell(writing, "utimes", "link", times),
		spell(writing, "futimesat", folderFD, "file", times),
		spell(writing, "utimensat", folderFD, "link", times, unix.AT_SYMLINK_NOFOLLOW),
		spell(writing, "utimensat", folderFD, "file", 0, 0),
		spellOn(readOnly, writing, "utimensat", fileFD, 0, times, 0),
		spell(writing, "setxattr", "link", attribute, "new", 3, 0),
		spell(writing, "lsetxattr", "dir", attribute, "new", 3, unix.XATTR_CREATE),
		spellOn(readOnly, writing, "fsetxattr", fileFD, attribute, "new", 3, unix.XATTR_REPLACE),
		spell(writing, "setxattrat", folderFD, "file", 0, attribute, value, 16),
		spell(writing, "removexattr", "link", attribute),
		spell(writing, "lremovexattr", "file", attribute),
		spellOn(readOnly, writing, "fremovexattr", fileFD, attribute),
		spell(writing, "removexattrat", folderFD, "file", 0, attribute),
		spell(writing, "file_setattr", folderFD, "file", []int64{xNoDump, 0, 0}, 24, 0),
		spellOn(readOnly, writing, "ioctl", fileFD, setFSXAttr, []int64{xNoDump, 0, 0, 0}),
		{"FS_IOC_SETFLAGS", writing, func(p *puppet) unix.Errno {
			return p.using(opening("file", readOnly), func(fd int) unix.Errno {
				flags := intAt(p.do(call("ioctl", fd, unix.FS_IOC_GETFLAGS, words(0))).Args[2].Data, 0)
				return p.try("ioctl", fd, unix.FS_IOC_SETFLAGS|1<<40, ints(flags|noDump, 0))
			})
		}},
		{"bind", writing, func(p *puppet) unix.Errno {
			return p.using(call("socket", unix.AF_UNIX, unix.SOCK_STREAM, 0), func(fd int) unix.Errno {
				return p.do(to("bind", fd, "new")).Errno
			})
		}},
	}
}

// lacking are the errors of a kernel or a file system that does not have an operation.
var lacking = []unix.Errno{unix.ENOSYS, unix.EOPNOTSUPP, unix.ENOTTY}

func (p *puppet) enter(dir string) {
	p.Helper()
	p.must("chdir", p.path(dir))
	p.expect("hold "+dir, p.using(opening(".", unix.O_PATH), func(fd int) unix.Errno {
		return p.try("dup3", fd, folderFD, 0)
	}), 0)
}

// Each spelling, in each kind of place, either does just what it does unconfined or is refused and
// changes nothing. Both leave an event.
func TestSpellings(t *testing.T) {
	each(t, allModes, func(s *scene) {
		type place struct {
			dir   string
			gives right
		}
		places := []place{{"free", deleting}, {"kept", writing}, {"protected", reading}, {"../unlisted", nothing}}
		if s.hiding {
			places[3].dir = "sub/.env"
		}
		if !testing.Short() {
			places = append(places, place{"protected/except", deleting}, place{"../readable", reading},
				place{"../writable", deleting}, place{"../other", nothing})
		}
		fill := func(dir string) {
			s.tree(dir, "file", "dir/", "link -> file")
			_ = unix.Setxattr(s.path(dir+"/file"), attribute, []byte("old"), 0) // or the calls are lacking too
		}
		s.tree("..", "readable/", "writable/")
		plain := s.unconfined()
		p := s.confined(files{
			"no_delete": {"./kept"}, "protect": {"./protected"}, "except": {"./protected/except"},
			"read": {"~/readable"}, "write": {"~/writable"},
		}, "")
		var events []sought
		for i, sp := range spellings(s.UID) {
			control := fmt.Sprint("control/", i)
			fill(control)
			before := s.snapshot(control)
			plain.enter(control)
			errno := sp.do(plain)
			if slices.Contains(lacking, errno) {
				s.Logf("this host lacks %s: %v", sp.name, errno)
				continue
			}
			if errno != 0 {
				s.Fatalf("%s fails unconfined: %v", sp.name, errno)
			}
			after := s.snapshot(control)
			for _, place := range places {
				if testing.Short() && place.gives != sp.needs && place.gives != sp.needs-1 {
					continue // the two on either side of the line tell most
				}
				dir := fmt.Sprint(place.dir, "/", i)
				fill(dir)
				p.enter(dir)
				errno := unix.Errno(0)
				state := after
				verdict := audit.Allow
				if sp.needs > place.gives {
					errno = unix.EACCES
					state = before
					verdict = audit.Deny
				}
				s.expect(sp.name+" in "+dir, sp.do(p), errno)
				if got := s.snapshot(dir); got != state {
					s.Errorf("%s in %s left\n%swant\n%s", sp.name, dir, got, state)
				}
				if verdict == audit.Deny || sp.needs > reading {
					events = append(events, sought{audit.File, verdict, "", s.path(dir) + "/*"})
				}
			}
		}
		if !s.Failed() {
			s.recorded(events...)
		}
	})
}
