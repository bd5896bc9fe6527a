package change

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxPath is the length of the longest path that is covered. A sandbox can nest folders without end.
const MaxPath = 8192

// Disk reaches files by their resolved paths, and follows no symlink on the way. It is safe for concurrent use.
type Disk struct{ unlocked unlocked }

// LinkTo returns the path that leads to an open file, and never on from a symlink.
func LinkTo(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// openPlain opens a path of any length, in steps that the kernel takes.
func openPlain(name string, flags int) (fd int, err error) {
	dir := unix.AT_FDCWD
	for {
		how := unix.OpenHow{Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
		step, rest := name, ""
		if len(name) >= unix.PathMax {
			cut := strings.LastIndexByte(name[:unix.PathMax], '/')
			step, rest = name[:cut], name[cut+1:]
			how.Flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
		}
		fd, err = unix.Openat2(dir, step, &how)
		if dir != unix.AT_FDCWD {
			unix.Close(dir)
		}
		if err != nil || rest == "" {
			return fd, err
		}
		dir, name = fd, rest
	}
}

// Open opens a file, also one that its owner has taken the rights to.
func (d *Disk) Open(name string, flags int) (int, error) {
	fd, err := openPlain(name, flags)
	if errors.Is(err, unix.EACCES) {
		err = d.unlocked.unlockWay(name, flags&unix.O_PATH == 0)
		if err == nil {
			fd, err = openPlain(name, flags)
		}
	}
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return fd, nil
}

// OpenToChange opens a folder whose entries are to be changed.
func (d *Disk) OpenToChange(folder string) (int, error) {
	fd, err := d.Open(folder, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil || unix.Faccessat2(fd, "", unix.W_OK|unix.X_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH) != unix.EACCES {
		return fd, err
	}
	if err := d.unlocked.unlock(folder); err != nil {
		unix.Close(fd)
		return -1, &fs.PathError{Op: "change", Path: folder, Err: err}
	}
	return fd, nil
}

// IsMissing reports whether an error means that a path leads to nothing, or only through a symlink.
func IsMissing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Look returns what a path holds now.
func (d *Disk) Look(name string) (Entry, error) {
	fd, err := d.Open(name, unix.O_PATH)
	if IsMissing(err) {
		return Entry{}, nil
	}
	if err != nil {
		return Entry{}, err
	}
	defer unix.Close(fd)
	return d.Describe(fd, name)
}

// Describe is Look for a file that is open.
func (d *Disk) Describe(fd int, name string) (Entry, error) {
	e, err := d.Glance(fd, "", name)
	if e.Kind != File && e.Kind != Folder {
		return e, err
	}
	if e.Mode&unix.S_IRUSR == 0 {
		_ = d.unlocked.unlock(name) // or else its attributes are out of reach, like its content
	}
	e.Attributes = attributesOf(LinkTo(fd))
	if e.Kind == File {
		e.Content.Path = name
	}
	return e, err
}

// Glance is Look for an entry of an open folder, less its attributes and its content.
func (d *Disk) Glance(dir int, entry, folder string) (Entry, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(dir, entry, &stat, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH|unix.AT_NO_AUTOMOUNT)
	if err == unix.ENOENT {
		return Entry{}, nil
	}
	e := entryOf(&stat)
	if err == nil && e.Kind == Symlink {
		target := make([]byte, unix.PathMax)
		var size int
		size, err = unix.Readlinkat(dir, entry, target)
		e.Target = string(target[:max(size, 0)])
	}
	if err != nil {
		return Entry{}, &fs.PathError{Op: "look at", Path: path.Join(folder, entry), Err: err}
	}
	e.Mode = d.unlocked.ownMode(folder, entry, e)
	return e, nil
}

// OpenToList opens a folder whose entries are to be looked at.
func (d *Disk) OpenToList(folder string) (*os.File, error) {
	fd, err := d.Open(folder+"/.", unix.O_RDONLY|unix.O_DIRECTORY) // the dot needs the right to search it
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), folder), nil
}

// Names returns a folder's entries, sorted, or none if there is no such folder.
func (d *Disk) Names(folder string) ([]string, error) {
	dir, err := d.OpenToList(folder)
	if IsMissing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// Born returns when a file was made, or 0 if that is not known.
func (d *Disk) Born(name string) Time {
	fd, err := d.Open(name, unix.O_PATH)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return 0
	}
	return Time(stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec))
}

// BornSince reports whether a file is known to have been made at a time or later.
func (d *Disk) BornSince(name string, t Time) bool { return d.Born(name) >= t }

// ErrGone means that a file has changed since it was looked at, and that its content was not kept.
var ErrGone = errors.New("it has changed meanwhile")

// openFile opens no pipe or device that has been put in a file's place.
func (d *Disk) openFile(name string) (*os.File, Entry, error) {
	fd, err := d.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if IsMissing(err) || errors.Is(err, unix.ENXIO) {
		return nil, Entry{}, fmt.Errorf("%s: %w", name, ErrGone)
	}
	if err != nil {
		return nil, Entry{}, err
	}
	e, err := d.Glance(fd, "", name)
	if err == nil && e.Kind != File {
		err = fmt.Errorf("%s: %w", name, ErrGone)
	}
	if err != nil {
		unix.Close(fd)
		return nil, e, err
	}
	return os.NewFile(uintptr(fd), name), e, nil
}
