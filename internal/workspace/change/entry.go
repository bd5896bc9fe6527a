// Package change is what drafts and checkpoints have in common: a list of steps, each with what one path held before
// and after a sandbox, and the content behind them.
//
// Everything beneath internal/workspace runs as the sandbox's user, takes all that it reads for hostile, and follows
// no symlink.
package change

import (
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Kind is what a name holds. The numbers are stored.
type Kind uint8

// The kinds.
const (
	Absent Kind = iota
	File
	Folder
	Symlink
	Pipe
	Socket
	// Device cannot be made by a user, so it is never changed. In a draft's layer it marks a name that was removed.
	Device
	// Ref is one of git's, whether it has a file or is packed.
	Ref
	// LeftOut is a folder that a checkpoint does not cover.
	LeftOut
)

var kinds = map[uint32]Kind{
	unix.S_IFREG: File, unix.S_IFDIR: Folder, unix.S_IFLNK: Symlink, unix.S_IFIFO: Pipe, unix.S_IFSOCK: Socket,
	unix.S_IFCHR: Device, unix.S_IFBLK: Device,
}

func (k Kind) String() string {
	return [...]string{"nothing", "file", "folder", "symlink", "pipe", "socket", "device", "ref", "folder"}[k]
}

// Type returns the kind as a policy takes it.
func (k Kind) Type() fs.FileMode {
	types := [LeftOut + 1]fs.FileMode{
		Folder: fs.ModeDir, Symlink: fs.ModeSymlink, Pipe: fs.ModeNamedPipe, Socket: fs.ModeSocket,
	}
	return types[k]
}

// Entry is what a name holds at one time. Its zero value is nothing.
type Entry struct {
	Kind     Kind
	Mode     uint32
	UID, GID uint32
	Size     int64
	// Modified and Changed are the mtime and the ctime. Changed is 0 if a later change could have the same one.
	Modified, Changed int64
	Inode             uint64
	Links             uint32
	// Target is a symlink's, or the value of a ref.
	Target     string
	Attributes Attributes
	Content    Content
}

// Content says where a file's bytes are: in a pack, or else still in a file, or else in Text.
type Content struct {
	Pack   uint64
	Offset int64
	// Path holds them for as long as it has the entry's inode, size and mtime.
	Path string
	Text string
}

// TextFile returns a file that holds some text, and gets the time at which it is written.
func TextFile(text string, mode uint32) Entry {
	return Entry{Kind: File, Mode: mode, Size: int64(len(text)), Content: Content{Text: text}}
}

func entryOf(stat *unix.Stat_t) Entry {
	e := Entry{
		Kind: kinds[stat.Mode&unix.S_IFMT], Mode: stat.Mode & 0o7777, UID: stat.Uid, GID: stat.Gid,
		Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano(), Inode: stat.Ino,
	}
	if e.Kind == File {
		e.Size, e.Links = stat.Size, uint32(stat.Nlink)
	}
	return e
}

// Exists reports whether there is anything.
func (e Entry) Exists() bool { return e.Kind != Absent }

// Untouched reports whether nothing at all has been done to a file between two looks at it.
func (e Entry) Untouched(later Entry) bool {
	return e.Changed != 0 && e.Changed == later.Changed && e.SameFile(later)
}

// SameFile is Untouched, but for changes to a file's mode and its other names.
func (e Entry) SameFile(later Entry) bool {
	return e.Kind == later.Kind && e.Inode == later.Inode && e.Size == later.Size && e.Modified == later.Modified
}

// SameTimeAndOwner compares what [Record.Same] does not.
func (e Entry) SameTimeAndOwner(other Entry) bool {
	return e.Modified == other.Modified && e.UID == other.UID && e.GID == other.GID
}

// Time is one from the clock that stamps files, which lags behind the exact one.
type Time int64

// Now returns the earliest stamp that a change from now on can get.
func Now() Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // every kernel has this clock
	return Time(now.Nano())
}

// Precedes reports whether a stamp may be from t or later. Some file systems keep only seconds.
func (t Time) Precedes(stamp int64) bool {
	const second = int64(time.Second)
	return stamp >= int64(t) || stamp%second == 0 && stamp+second > int64(t)
}

// Attributes are the extended ones that a user can set, sorted. Each name and value is ended by a NUL, and a value's
// own are escaped.
type Attributes string

var (
	escapeValue   = strings.NewReplacer("\x00", `\0`, `\`, `\\`)
	unescapeValue = strings.NewReplacer(`\0`, "\x00", `\\`, `\`)
)

// maxAttribute is the kernel's bound on a value, and on a list of names.
const maxAttribute = 64 << 10

// attributesOf takes a file system without any for a file without any.
func attributesOf(link string) Attributes {
	if size, err := unix.Listxattr(link, nil); err != nil || size == 0 {
		return ""
	}
	buffer := make([]byte, maxAttribute)
	size, _ := unix.Listxattr(link, buffer)
	var all strings.Builder
	for _, name := range slices.Sorted(strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00")) {
		if !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") {
			continue
		}
		if size, err := unix.Getxattr(link, name, buffer); err == nil {
			all.WriteString(name + "\x00" + escapeValue.Replace(string(buffer[:size])) + "\x00")
		}
	}
	return Attributes(all.String())
}

func (a Attributes) values() map[string]string {
	values := map[string]string{}
	for parts := strings.Split(string(a), "\x00"); len(parts) > 2; parts = parts[2:] {
		values[parts[0]] = unescapeValue.Replace(parts[1])
	}
	return values
}

// Give makes them those of an open file.
func (a Attributes) Give(fd int) error {
	link, wanted := LinkTo(fd), a.values()
	for name := range attributesOf(link).values() {
		if _, stays := wanted[name]; stays {
			continue
		}
		if err := unix.Removexattr(link, name); err != nil {
			return err
		}
	}
	for name, value := range wanted {
		// The workspace's file system may have none, where a draft's layer does.
		if err := unix.Setxattr(link, name, []byte(value), 0); err != nil && err != unix.EOPNOTSUPP {
			return err
		}
	}
	return nil
}
