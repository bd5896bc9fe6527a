package broker

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// pathOf asks the kernel where an open file is. A deleted file keeps the name that it had.
func (c *call) pathOf(fd int) (string, error) {
	n, err := unix.Readlinkat(c.ownFiles, strconv.Itoa(fd), c.buf[:])
	if err == unix.ENAMETOOLONG {
		return c.longPathOf(fd)
	} else if err != nil {
		return "", err
	}
	return c.withoutMark(fd, string(c.buf[:n]))
}

// pathOfStart returns the path of the folder that a relative name starts from, or "" if it cannot quickly.
func (c *call) pathOfStart(n name) string {
	if n.start != unix.AT_FDCWD {
		path, _ := c.pathOf(n.start)
		return path
	}
	size, err := unix.Getcwd(c.buf[:])
	if err != nil || c.buf[0] != '/' {
		return ""
	}
	return string(c.buf[:size-1])
}

// withoutMark turns the kernel's name for an open file into a path.
func (c *call) withoutMark(fd int, path string) (string, error) {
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
