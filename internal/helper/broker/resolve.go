package broker

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

const (
	maxLinks = 40 // as in the kernel
	pathOnly = unix.O_PATH | unix.O_CLOEXEC
	noFD     = -1
)

// place is where a name leads. Descriptors hold the file and its folder, so what is judged by
// path is what is then acted on. The sandbox can move them meanwhile, but never to a place with
// more rights: see policy.Rename.
type place struct {
	// path has no symlink, "." or ".." in it. It is empty for a pipe, a memfd and the like.
	path string
	// dir and entry name the file for the *at calls; entry keeps a trailing slash. There is no dir
	// if the file was reached through a descriptor.
	dir   int
	entry string
	// fd is noFD if there is no such file.
	fd   int
	stat unix.Stat_t
	// held says that fd is a copy of one of the caller's own descriptors.
	held bool
	// stray says that it is the host's file at a path that the view covers, or is unreachable.
	stray bool
	// viaProc says that the name means something else to the broker than to the caller.
	viaProc bool
}

func (p *place) exists() bool { return p.fd != noFD }

func (p *place) is(format uint32) bool { return p.exists() && p.stat.Mode&unix.S_IFMT == format }

// isDots reports whether the name ends in "." or "..", or is the root. The kernel removes and moves none of those.
func (p *place) isDots() bool {
	entry := strings.TrimSuffix(p.entry, "/")
	return entry == "." || entry == ".."
}

// kind returns the type as far as the policy cares.
func (p *place) kind() fs.FileMode {
	switch {
	case p.is(unix.S_IFDIR):
		return fs.ModeDir
	case p.is(unix.S_IFLNK):
		return fs.ModeSymlink
	case p.is(unix.S_IFSOCK):
		return fs.ModeSocket
	}
	return 0
}

func (p *place) link() string { return linkTo(p.fd) }

// linkTo returns a name that leads the broker to exactly this file, even if it is a symlink.
func linkTo(fd int) string { return proc.File("self/fd/") + strconv.Itoa(fd) }

// lastLink says what becomes of a symlink at the end of a name.
type lastLink int

const (
	follow   lastLink = iota
	noFollow          // unless a slash comes after it
	toCreate          // followed, unless a slash comes after it
	asEntry           // never followed: the name itself is made, removed or moved
	inFolder          // like asEntry, but not looked at yet, so that it can be locked first
)

func (l lastLink) follows(slash bool) bool {
	return l == follow || l == noFollow && slash || l == toCreate && !slash
}

func followUnless(flag bool) lastLink {
	if flag {
		return noFollow
	}
	return follow
}

func join(dir, entry string) string { return strings.TrimSuffix(dir, "/") + "/" + entry }

func hasDotDot(text string) bool {
	return strings.Contains(text, "..") && strings.Contains("/"+text+"/", "/../")
}

func openNoLinks(dir int, text string, flags int, mode uint32) (int, error) {
	how := unix.OpenHow{Flags: uint64(flags), Mode: uint64(mode), Resolve: unix.RESOLVE_NO_SYMLINKS}
	return unix.Openat2(dir, text, &how)
}

// resolve walks a name as the kernel would for the caller. The broker follows each symlink itself, and
// leaves to the kernel only a link of /proc that leads to an open file.
func (c *call) resolve(n name, end lastLink) (place, error) {
	p, err := c.walk(n, end, nil)
	if err == nil && end != follow && end != noFollow {
		c.noteEntry(&p)
	}
	return p, err
}

// resolveExisting is resolve for a call that needs a file to be there.
func (c *call) resolveExisting(n name, end lastLink) (place, error) {
	p, err := c.resolve(n, end)
	if err == nil && !p.exists() {
		err = unix.ENOENT
	}
	return p, err
}

// walk is resolve, and notes each step in passed unless that is nil.
func (c *call) walk(n name, end lastLink, passed *trail) (p place, err error) {
	p = place{dir: noFD, fd: n.start, path: "/"}
	if !strings.HasPrefix(n.text, "/") {
		if n.start == unix.AT_FDCWD {
			if p.fd, err = c.keep(unix.Open(".", pathOnly, 0)); err != nil {
				return p, err
			}
		}
		if err := c.locate(&p); err != nil {
			return p, err
		}
	}
	for rest, links := n.text, 0; rest != ""; {
		c.allowTracing(false)
		if rest, err = c.skipFolders(&p, rest, passed == nil); err != nil {
			return p, err
		}
		entry, after, slash := strings.Cut(rest, "/")
		rest = strings.TrimLeft(after, "/")
		final := rest == ""
		follows := !final || end.follows(slash)
		var target string
		if number, own := c.ownDescriptor(p.path, entry); own && follows {
			err = c.jumpToDescriptor(&p, number)
		} else {
			from := p.path
			p.enter(entry, final && slash)
			if final && end == inFolder && !p.isDots() {
				err = c.checkCover(&p)
				return p, err
			}
			if err := c.look(&p); err != nil {
				return p, err
			}
			if !p.exists() && (!final || p.isDots()) {
				return p, unix.ENOENT
			}
			if passed != nil {
				passed.pass(&p, from)
			}
			if !p.is(unix.S_IFLNK) || !follows {
				continue
			}
			target, err = c.followLink(&p, entry, final)
		}
		links++
		if links > maxLinks {
			return p, unix.ELOOP
		}
		if err != nil {
			return p, err
		}
		if slash && (target != "" || final) {
			target = strings.TrimSuffix(cmp.Or(target, "."), "/") + "/"
		}
		rest = target + rest
	}
	if !p.exists() {
		err = c.checkCover(&p)
		return p, err
	}
	if p.dir == noFD {
		if err := unix.Fstat(p.fd, &p.stat); err != nil {
			return p, err
		}
	}
	if (end == follow || end == noFollow) && strings.HasSuffix(p.entry, "/") && !p.is(unix.S_IFDIR) {
		return p, unix.ENOTDIR
	}
	if err := c.guardProc(p.fd, p.path); err != nil {
		return p, err
	}
	err = c.checkCover(&p)
	return p, err
}

// skipFolders moves p to the start of rest, and if it may, past all its folders at once if none is a
// symlink or "..". It returns what is left, which does not start with a slash.
func (c *call) skipFolders(p *place, rest string, atOnce bool) (string, error) {
	absolute := rest[0] == '/'
	cut := strings.LastIndexByte(strings.TrimRight(rest, "/"), '/') + 1
	if absolute {
		p.path = "/"
	}
	if folders := rest[:cut]; atOnce && cut > 0 && !hasDotDot(folders) {
		fd, err := c.openFolders(p, folders)
		if err == nil {
			p.fd, p.path = fd, path.Join(p.path, folders)
			return rest[cut:], nil
		}
		if !errors.Is(err, unix.ELOOP) {
			return "", err
		}
	}
	if !absolute {
		return rest, nil
	}
	var err error
	p.fd, err = c.keep(unix.Open("/", pathOnly, 0))
	return cmp.Or(strings.TrimLeft(rest, "/"), "."), err
}

// enter moves p to an entry of the folder that it is at.
func (p *place) enter(entry string, slash bool) {
	p.dir, p.entry = p.fd, entry
	p.fd, p.held = noFD, false
	if !p.isDots() {
		p.path = join(p.path, entry)
	}
	if slash {
		p.entry += "/"
	}
}

// look finds what the entry that p is at refers to, which may be nothing.
func (c *call) look(p *place) error {
	entry := strings.TrimSuffix(p.entry, "/")
	fd, err := c.keep(unix.Openat(p.dir, entry, pathOnly|unix.O_NOFOLLOW, 0))
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	if err != nil {
		return err
	}
	p.fd = fd
	if entry == ".." {
		// The folder may have been moved since its path was known, and its parent be another.
		err = c.locate(p)
	} else if c.hadMirrors() {
		err = c.passMirror(p)
	}
	if err != nil {
		return err
	}
	return unix.Fstat(p.fd, &p.stat)
}

// followLink moves p from a symlink back to its folder and returns the link's text. For a link to
// an open file it moves p to that file, and returns nothing.
func (c *call) followLink(p *place, entry string, final bool) (string, error) {
	var system unix.Statfs_t
	if err := unix.Fstatfs(p.fd, &system); err != nil {
		return "", err
	}
	if system.Type == unix.PROC_SUPER_MAGIC {
		if target, handled, err := c.followProcLink(p, entry); handled {
			return target, err
		}
	}
	if err := c.mayFollow(p, &system, final); err != nil {
		return "", err
	}
	n, err := unix.Readlinkat(p.fd, "", c.buf[:])
	if err != nil {
		return "", err
	}
	p.fd, p.path = p.dir, path.Dir(p.path)
	return string(c.buf[:n]), nil
}

var protectsSymlinks = sync.OnceValue(func() bool {
	setting, _ := os.ReadFile(proc.File("sys/fs/protected_symlinks"))
	return !bytes.HasPrefix(setting, []byte("0"))
})

// mayFollow makes the checks that the kernel would have made before following a link.
func (c *call) mayFollow(link *place, system *unix.Statfs_t, final bool) error {
	const noSymFollow, shared = 0x2000, unix.S_ISVTX | unix.S_IWOTH
	if system.Flags&noSymFollow != 0 {
		return unix.ELOOP
	}
	if !final || link.stat.Uid == c.uid || !protectsSymlinks() {
		return nil
	}
	var dir unix.Stat_t
	if err := unix.Fstat(link.dir, &dir); err != nil || dir.Mode&shared == shared && dir.Uid != link.stat.Uid {
		return unix.EACCES
	}
	return nil
}
