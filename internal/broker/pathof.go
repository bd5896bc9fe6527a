package broker

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// pathOf asks the kernel where an open file is. A deleted file keeps the name that it had.
func (c *call) pathOf(fd int) (string, error) {
	n, err := unix.Readlinkat(c.ownFiles, strconv.Itoa(fd), c.buf[:])
	if err == unix.ENAMETOOLONG {
		return c.climb(fd)
	} else if err != nil {
		return "", err
	}
	path := string(c.buf[:n])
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

// climb finds the path of a folder that lies too deep for the kernel to tell, by looking for it in
// its parent. For any other file it fails.
func (c *call) climb(fd int) (string, error) {
	var self unix.Stat_t
	if err := unix.Fstat(fd, &self); err != nil {
		return "", err
	}
	parent, err := unix.Openat(fd, "..", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", unix.ENAMETOOLONG
	}
	dir := os.NewFile(uintptr(parent), "..")
	defer dir.Close()
	entries, _ := dir.Readdirnames(-1)
	for _, entry := range entries {
		var stat unix.Stat_t
		if unix.Fstatat(parent, entry, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && sameFile(&stat, &self) {
			above, err := c.pathOf(parent)
			return join(above, entry), err
		}
	}
	return "", unix.ENOENT
}
