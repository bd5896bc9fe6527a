package mirror

import (
	"errors"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A view's own tmpfs holds, for each spare:
//
//	spares/N              the folder that Landlock allows
//	mirrors/N             its mtime tells the broker when the last finished refresh began
//	mirrors/N/folder      while it is in use, a symlink whose text is the path of the granted folder
//	mirrors/N/stage       where it is mounted while it is filled or emptied
//	mirrors/N/real/PATH   a second mount of the granted folder, which Landlock does not allow
//
// That is all that the next daemon needs to know.

// Spares is how many folders can be mirrored at once. Each costs every start a folder and a rule.
const Spares = 12

// searchable is the mode of the folders that are agentd's own.
const searchable = 0o711

// SparePaths lists the spares in a view's tmpfs.
func SparePaths(dir string) (paths []string) {
	for n := range Spares {
		paths = append(paths, sparePath(dir, n))
	}
	return paths
}

func sparePath(dir string, n int) string { return dir + "/spares/" + strconv.Itoa(n) }

// MakeSpares makes them. Call it inside the view.
func MakeSpares(dir string) error {
	for _, name := range append([]string{dir + "/spares"}, SparePaths(dir)...) {
		if err := os.Mkdir(name, searchable); err != nil {
			return err
		}
	}
	return nil
}

var secondMount = regexp.MustCompile(`^/mirrors/\d+/real/`)

// UsualPath returns the name by which a sandbox knows a file that it has reached through the stand-in of a denied
// entry. Any other name is returned as it is.
func UsualPath(dir, name string) string {
	rest, inside := strings.CutPrefix(name, dir)
	if !inside || dir == "" || !secondMount.MatchString(rest) {
		return name
	}
	return secondMount.ReplaceAllString(rest, "/")
}

// A spare has the owner of the folder that it stands for, who can reach it from outside through /proc. So root
// follows no symlink in it, and crosses no mount.

const (
	pathOnly = unix.O_PATH | unix.O_NOFOLLOW
	toList   = unix.O_RDONLY | unix.O_DIRECTORY
)

func descriptor(file *os.File) int { return int(file.Fd()) }

// openBeneath opens a relative name without following a symlink.
func openBeneath(dir *os.File, name string, flags int, resolve uint64) (*os.File, error) {
	how := unix.OpenHow{
		Flags:   uint64(flags | unix.O_CLOEXEC),
		Resolve: resolve | unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	}
	fd, err := unix.Openat2(descriptor(dir), name, &how)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// inParent runs do with the folder that holds a name, which must lie on the mount of dir, and the last part.
func inParent(dir *os.File, name string, do func(parent *os.File, entry string) error) error {
	parent, err := openBeneath(dir, path.Dir(name), pathOnly|unix.O_DIRECTORY, unix.RESOLVE_NO_XDEV)
	if err != nil {
		return err
	}
	defer parent.Close()
	return do(parent, path.Base(name))
}

// The next functions must run outside the view. From there the kernel lets a mount point be removed or renamed, and
// takes its mount along in the same step.

// remove removes an entry and what lies beneath it, but nothing of what is mounted there.
func remove(dir *os.File, entry string) error {
	err := unix.Unlinkat(descriptor(dir), entry, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(descriptor(dir), entry, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOTEMPTY) {
		if err := empty(dir, entry); err != nil {
			return err
		}
		err = unix.Unlinkat(descriptor(dir), entry, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func empty(dir *os.File, name string) error {
	folder, err := openBeneath(dir, name, toList, unix.RESOLVE_NO_XDEV)
	if err != nil {
		return err
	}
	defer folder.Close()
	entries, err := folder.Readdirnames(-1)
	for _, entry := range entries {
		err = errors.Join(err, remove(folder, entry))
	}
	return err
}

// rename replaces what has the new name, in one step unless that is of another type.
func rename(dir *os.File, from, to string) error {
	return inParent(dir, from, func(source *os.File, oldEntry string) error {
		return inParent(dir, to, func(target *os.File, newEntry string) error {
			err := unix.Renameat(descriptor(source), oldEntry, descriptor(target), newEntry)
			if err == nil {
				return nil
			}
			if err := remove(target, newEntry); err != nil {
				return err
			}
			return unix.Renameat(descriptor(source), oldEntry, descriptor(target), newEntry)
		})
	})
}

// The next functions must run inside the view.

// bind mounts a file, with the mounts beneath it, at a second place.
func bind(file, place *os.File) error {
	const flags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE | unix.AT_EMPTY_PATH
	fd, err := unix.OpenTree(descriptor(file), "", flags)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	clone := os.NewFile(uintptr(fd), file.Name())
	defer clone.Close()
	return move(clone, place)
}

// move moves a mount. Processes that are in it stay in it.
func move(mount, place *os.File) error {
	const flags = unix.MOVE_MOUNT_F_EMPTY_PATH | unix.MOVE_MOUNT_T_EMPTY_PATH
	return os.NewSyscallError("move_mount", unix.MoveMount(descriptor(mount), "", descriptor(place), "", flags))
}

// openOwn opens a folder of agentd's own.
func openOwn(name string) (*os.File, error) { return os.OpenFile(name, pathOnly|unix.O_DIRECTORY, 0) }
