package namespace

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// IDRange is a line of a uid_map or a gid_map.
type IDRange struct{ Inside, Outside, Count uint32 }

// IDMap turns the ids of a user namespace into those of the process that read it.
type IDMap []IDRange

// IDMaps are those of one user namespace.
type IDMaps struct{ Users, Groups IDMap }

// IDMapsOf reads those of a process in another user namespace.
func IDMapsOf(pid int) (*IDMaps, error) {
	users, usersErr := readIDMap(proc.Path(pid, "uid_map"))
	groups, groupsErr := readIDMap(proc.Path(pid, "gid_map"))
	return &IDMaps{users, groups}, errors.Join(usersErr, groupsErr)
}

func readIDMap(file string) (m IDMap, err error) {
	text, err := proc.Read(file)
	for line := range strings.Lines(string(text)) {
		var r IDRange
		if _, err := fmt.Sscan(line, &r.Inside, &r.Outside, &r.Count); err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		m = append(m, r)
	}
	return m, err
}

// Outside returns what an id stands for, if anything.
func (m IDMap) Outside(id uint32) (uint32, bool) {
	for _, r := range m {
		if id >= r.Inside && id-r.Inside < r.Count {
			return r.Outside + id - r.Inside, true
		}
	}
	return 0, false
}

// Inside returns the id that stands for one, or an id that nobody has.
func (m IDMap) Inside(id uint32) uint32 {
	for _, r := range m {
		if id >= r.Outside && id-r.Outside < r.Count {
			return r.Inside + id - r.Outside
		}
	}
	return math.MaxUint32
}

// MapsIDs reports whether this process is in a user namespace in which ids are not the host's.
func MapsIDs() bool {
	m, err := readIDMap("/proc/self/uid_map")
	return err == nil && (len(m) != 1 || m[0] != IDRange{Count: math.MaxUint32})
}

// MadeBy reports whether a thread is in a user namespace that this user has made, or in one beneath that. The user has
// every capability there.
func MadeBy(tid int, uid uint32) bool {
	own, err := Own()
	if err != nil {
		return false
	}
	made := false
	fd, err := unix.Open(proc.Path(tid, "ns/user"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	for err == nil {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Ino == own.User {
			unix.Close(fd)
			return made
		}
		maker, unknown := unix.IoctlGetUint32(fd, unix.NS_GET_OWNER_UID)
		made = unknown == nil && maker == uid
		child := os.NewFile(uintptr(fd), "user namespace")
		fd, err = unix.IoctlRetInt(fd, unix.NS_GET_PARENT)
		child.Close()
	}
	return false
}
