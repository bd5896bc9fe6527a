package proc

import (
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Mount is a line of a mountinfo file.
type Mount struct {
	ID uint64
	// Root is the folder of its file system that shows at Point.
	Root, Point string
}

// ReadMounts reads an open mountinfo file from its start.
func ReadMounts(list *os.File) ([]Mount, error) {
	info, err := io.ReadAll(io.NewSectionReader(list, 0, math.MaxInt64))
	return parseMounts(info), err
}

// ThreadMounts returns those that the calling thread sees.
func ThreadMounts() ([]Mount, error) {
	list, err := OpenMountList()
	if err != nil {
		return nil, err
	}
	defer list.Close()
	return ReadMounts(list)
}

func parseMounts(info []byte) (mounts []Mount) {
	for line := range strings.Lines(string(info)) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			id, _ := strconv.ParseUint(fields[0], 10, 64) // the kernel writes a number
			mounts = append(mounts, Mount{ID: id, Root: unescape(fields[3]), Point: unescape(fields[4])})
		}
	}
	return mounts
}

// MountOf returns the id of the mount that a file is on, or 0, and whether the file is its top. An empty name stands
// for dir itself. A symlink at the end is followed only if a slash comes after it.
func MountOf(dir int, name string) (id uint64, isRoot bool) {
	var stat unix.Statx_t
	const flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_STATX_DONT_SYNC
	if unix.Statx(dir, name, flags, unix.STATX_MNT_ID, &stat) != nil {
		return 0, false
	}
	return stat.Mnt_id, stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// unescape undoes the kernel's \ooo.
func unescape(field string) string {
	parts := strings.Split(field, `\`)
	for i, part := range parts[1:] {
		if code, err := strconv.ParseUint(part[:min(3, len(part))], 8, 8); err == nil && len(part) >= 3 {
			parts[i+1] = string([]byte{byte(code)}) + part[3:]
		}
	}
	return strings.Join(parts, "")
}
