package broker

import (
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// This file is for paths that are longer than readlink and getcwd will tell.

func (c *call) longPathOf(fd int) (string, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return "", err
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return c.climb(fd, &stat)
	case unix.S_IFREG:
		if path, ok := mappedName(fd); ok {
			return c.withoutMark(fd, path)
		}
	}
	return "", unix.ENAMETOOLONG
}

// climb finds the path of a folder by looking for it in its parent.
func (c *call) climb(fd int, self *unix.Stat_t) (string, error) {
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
	maps, _ := proc.Read("/proc/self/maps")
	start := fmt.Sprintf("%08x-", uintptr(unsafe.Pointer(&page[0])))
	for line := range strings.Lines(string(maps)) {
		if at := strings.IndexByte(line, '/'); at >= 0 && strings.HasPrefix(line, start) {
			path := strings.TrimSuffix(line[at:], "\n")
			return path, !strings.Contains(path, `\012`) // which may or may not stand for a line feed
		}
	}
	return "", false
}

// getcwd answers where the kernel would give up. The C library would then list each folder above, and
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
