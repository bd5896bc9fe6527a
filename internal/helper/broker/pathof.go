package broker

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// pathOf asks the kernel where an open file is. A deleted file keeps the name that it had. See reach.go.
func (c *call) pathOf(fd int) (string, error) {
	n, err := unix.Readlinkat(c.ownFiles, strconv.Itoa(fd), c.buf[:])
	if err == unix.ENAMETOOLONG {
		return c.longPathOf(fd)
	}
	if err != nil {
		return "", err
	}
	return c.asPath(fd, string(c.buf[:n]))
}

// pathOfStart returns the path of the folder that a relative name starts from, or "" if it cannot quickly.
func (c *call) pathOfStart(n name) string {
	if n.start != unix.AT_FDCWD && c.hadMirrors() { // see moveToActual
		return ""
	}
	if n.start != unix.AT_FDCWD {
		if seen, _ := c.sight(n.start); seen.rooted {
			return seen.path
		}
		return ""
	}
	size, err := unix.Getcwd(c.buf[:])
	if err != nil || c.buf[0] != '/' {
		return ""
	}
	path := string(c.buf[:size-1])
	if c.hadMirrors() && c.writable.Covers(path) && !c.policy.Covered(path) { // a writable mount may be on top by now
		return ""
	}
	return path
}

// asPath turns the kernel's name for an open file into a path.
func (c *call) asPath(fd int, path string) (string, error) {
	if !strings.HasPrefix(path, "/") {
		return "", nil
	}
	former, marked := strings.CutSuffix(path, " (deleted)")
	if !marked {
		return path, nil
	}
	var file, named unix.Stat_t
	switch err := unix.Fstat(fd, &file); {
	case err != nil:
		return "", err
	case file.Dev == c.memfdDevice:
		return "", nil
	case unix.Lstat(path, &named) == nil && sameFile(&file, &named): // it is really called that
		return path, nil
	}
	return former, nil
}

func sameFile(a, b *unix.Stat_t) bool { return a.Dev == b.Dev && a.Ino == b.Ino }

func memfdDevice() (uint64, error) {
	fd, err := unix.MemfdCreate("", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	return stat.Dev, err
}

// longPathOf is pathOf for a path that is longer than readlink will tell.
func (c *call) longPathOf(fd int) (string, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return "", err
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return c.searchParent(fd, &stat)
	case unix.S_IFREG:
		if path, ok := mappedName(fd); ok {
			return c.asPath(fd, path)
		}
	}
	return "", unix.ENAMETOOLONG
}

// searchParent finds the path of a folder by looking for it in its parent.
func (c *call) searchParent(fd int, self *unix.Stat_t) (string, error) {
	parent, err := unix.Openat(fd, "..", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", unix.ENAMETOOLONG
	}
	dir := os.NewFile(uintptr(parent), "..")
	defer dir.Close()
	entries, _ := dir.Readdirnames(-1)
	for _, entry := range entries {
		var stat unix.Stat_t
		if unix.Fstatat(parent, entry, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && sameFile(&stat, self) {
			above, err := c.pathOf(parent)
			return join(above, entry), err
		}
	}
	return "", unix.ENOENT
}

// mappedName maps a file, since the list of mappings is the one place where the kernel spells a path of
// any length.
func mappedName(fd int) (string, bool) {
	readable, err := unix.Open(linkTo(fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false
	}
	defer unix.Close(readable)
	page, err := unix.Mmap(readable, 0, 1, unix.PROT_NONE, unix.MAP_PRIVATE)
	if err != nil {
		return "", false
	}
	defer unix.Munmap(page) //nolint:errcheck // it was just mapped
	maps, _ := proc.Read(proc.File("self/maps"))
	start := fmt.Sprintf("%08x-", uintptr(unsafe.Pointer(&page[0])))
	for line := range strings.Lines(string(maps)) {
		if at := strings.IndexByte(line, '/'); at >= 0 && strings.HasPrefix(line, start) {
			path := strings.TrimSuffix(line[at:], "\n")
			return path, !strings.Contains(path, `\012`) // which may or may not stand for a line feed
		}
	}
	return "", false
}

// getcwd answers where the path is too long for the kernel. The C library would then list each folder above, and
// those above the workspace may not be listed.
func (c *call) getcwd() (int, error) {
	var cwd int
	if c.fetch(func(f *fetcher) { cwd = f.folder(unix.AT_FDCWD) }) != nil {
		return 0, errContinue
	}
	path, err := c.pathOf(cwd)
	if err != nil || len(path) < unix.PathMax {
		return 0, errContinue
	}
	text := append([]byte(path), 0)
	if uint64(len(text)) > c.Args[1] {
		return 0, unix.ERANGE
	}
	return len(text), c.fetch(func(f *fetcher) { f.write(c.Args[0], text) })
}
