// Package spelling finds out which folders take more than one spelling of a name. It changes nothing in them.
package spelling

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/bpf"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// Numbers that x/sys lacks.
const (
	casefoldFlag = 0x40000000 // FS_CASEFOLD_FL
	ntfs3Magic   = 0x7366746e
	mqueueMagic  = 0x19800202
)

// File systems by their magic numbers. Any other is tried.
var (
	// The kernel names all that is in these.
	synthetic = []uint32{
		unix.PROC_SUPER_MAGIC, unix.DEVPTS_SUPER_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
	}
	exact = []uint32{
		unix.BTRFS_SUPER_MAGIC, unix.SQUASHFS_MAGIC, unix.EROFS_SUPER_MAGIC_V1, unix.RAMFS_MAGIC, unix.HUGETLBFS_MAGIC,
		unix.SYSFS_MAGIC, unix.BPF_FS_MAGIC, unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC, mqueueMagic,
	}
	// These are exact but for folders with the casefold flag.
	flagged = []uint32{unix.EXT4_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC}
	// These have short names, if they do not ignore case too.
	loose = []uint32{unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC, ntfs3Magic}
	// These are taken to be exact if there is no name to try, since anything else is very rare.
	likelyExact = []uint32{unix.XFS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.AUTOFS_SUPER_MAGIC}
)

// Check returns an error if another spelling of a name could pass one of the policy's restrictions. Call it
// with the rights of the sandbox's user, after [bpf.LoadInspector].
func Check(p *policy.Policy) error {
	f := &folders{seen: map[string]finding{}}
	err := p.CheckSpellings(f)
	return errors.Join(f.err, err)
}

type finding struct {
	spelling policy.Spelling
	ok       bool
}

type folders struct {
	seen   map[string]finding
	mounts []proc.Mount
	err    error
}

func (f *folders) Spelling(dir string) (policy.Spelling, bool) {
	found, seen := f.seen[dir]
	if !seen {
		found.spelling, found.ok = examine(dir)
		f.seen[dir] = found
	}
	return found.spelling, found.ok
}

func (f *folders) Mounts(dir string) (beneath []string) {
	if f.mounts == nil {
		f.mounts, f.err = proc.ThreadMounts()
	}
	for _, mount := range f.mounts {
		if glob.Within(mount.Point, dir) || dir == "/" {
			beneath = append(beneath, mount.Point)
		}
	}
	return beneath
}

func examine(dir string) (policy.Spelling, bool) {
	// A rule is bound once more for the target of each symlink on its way.
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &how)
	if slices.Contains([]error{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EACCES, unix.ENAMETOOLONG}, err) {
		return policy.Exact, false
	}
	if err != nil {
		return policy.Unknown, true
	}
	defer unix.Close(fd)
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) != nil {
		return policy.Unknown, true
	}
	kind := uint32(system.Type)
	switch {
	case slices.Contains(synthetic, kind):
		return policy.Exact, false
	case slices.Contains(exact, kind):
		return policy.Exact, true
	case slices.Contains(loose, kind):
		return policy.Loose, true
	}
	foldable, err := bpf.CanFoldCase(fd)
	switch {
	case err != nil:
		return policy.Unknown, true
	case foldable && mayHaveFlag(dir):
		return policy.Loose, true
	case foldable:
		return policy.Foldable, true
	case slices.Contains(flagged, kind):
		return policy.Exact, true
	}
	spelling := try(dir)
	if spelling == policy.Unknown && slices.Contains(likelyExact, kind) {
		spelling = policy.Exact
	}
	return spelling, true
}

func mayHaveFlag(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return true
	}
	defer f.Close()
	flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
	return err != nil || flags&casefoldFlag != 0
}

// try looks an entry up in the other case. If dir has none to try, the folders above it on the same file
// system speak for it.
func try(dir string) policy.Spelling {
	for {
		if spelling := tryEntries(dir); spelling != policy.Unknown {
			return spelling
		}
		var own, above unix.Stat_t
		parent := filepath.Dir(dir)
		if dir == parent || unix.Stat(dir, &own) != nil || unix.Stat(parent, &above) != nil || own.Dev != above.Dev {
			return policy.Unknown
		}
		dir = parent
	}
}

func tryEntries(dir string) policy.Spelling {
	f, err := os.Open(dir)
	if err != nil {
		return policy.Unknown
	}
	defer f.Close()
	var listed []string
	for {
		names, err := f.Readdirnames(64)
		if err != nil {
			return policy.Unknown
		}
		listed = append(listed, names...)
		for _, name := range names {
			other := swapCase(name)
			if other == name {
				continue
			}
			switch {
			case lookUp(dir, other) == nil:
				return spellingOfFound(f, listed, other)
			case errors.Is(lookUp(dir, other), unix.ENOENT) && lookUp(dir, name) == nil:
				return policy.Exact
			}
		}
	}
}

// spellingOfFound tells a second spelling from a second file. Inode numbers cannot, since FUSE may make them up.
func spellingOfFound(dir *os.File, listed []string, name string) policy.Spelling {
	rest, err := dir.Readdirnames(-1)
	switch {
	case slices.Contains(listed, name) || slices.Contains(rest, name):
		return policy.Exact
	case err != nil && !errors.Is(err, io.EOF):
		return policy.Unknown
	}
	return policy.Loose
}

func lookUp(dir, name string) error {
	var stat unix.Stat_t
	return unix.Lstat(filepath.Join(dir, name), &stat)
}

// swapCase changes only ASCII's letters, on which all such file systems agree.
func swapCase(name string) string {
	swapped := []byte(name)
	for i, b := range swapped {
		if b < unicode.MaxASCII && unicode.IsLetter(rune(b)) {
			swapped[i] ^= 'a' - 'A'
		}
	}
	return string(swapped)
}
