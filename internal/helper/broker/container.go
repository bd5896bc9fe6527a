package broker

import (
	"encoding/binary"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/linux/proc"
)

// The broker of a sandbox in a container is in its network and IPC namespaces, and has its root folder. It stays in the
// host's pid and user namespaces, where nothing in the container can see or signal it. So it translates the numbers of
// processes (numbers.go) and of users (below), and reaches the host's /proc as its working folder.

// Container describes the namespaces of a sandbox that are not the daemon's.
type Container struct {
	// Depth is how many pid namespaces lie between the daemon's and the sandbox's.
	Depth int
	// IDs is set if it has a user namespace.
	IDs *namespace.IDMaps
}

// containerVariable is set for a broker that has inherited rootFD, mountListFD and MountsFD.
const containerVariable = "AGENTD_BROKER_CONTAINER"

// takeRoot returns the list of the sandbox's mounts, and whether they are a container's.
func takeRoot() (mountList *os.File, contained bool, err error) {
	if os.Getenv(containerVariable) == "" {
		mountList, err = proc.OpenMountList()
		return mountList, false, err
	}
	if err := proc.Hold(); err != nil {
		return nil, true, err
	}
	if err := namespace.ChangeRoot(rootFD); err != nil {
		return nil, true, err
	}
	return os.NewFile(mountListFD, "mountinfo"), true, proc.MoveIn()
}

// moveBack returns the worker to its usual folder.
func (c *call) moveBack() {
	c.moved = false
	if !c.contained {
		_ = unix.Chdir("/") // it only keeps the worker from holding a mount busy
	} else if err := proc.MoveBack(); err != nil {
		panic(err) // the sandbox ends with its broker
	}
}

// trustsMounts reports whether only root can have made the sandbox's mounts. Any user can in a user namespace, and
// could put a stranger's folder of /proc at a path that the broker opens with CAP_SYS_PTRACE.
func (b *broker) trustsMounts() bool { return b.container.IDs == nil }

// unchanged is the id with which chown leaves an owner or a group as it is.
const unchanged = math.MaxUint32

// hostIDs translates a user and a group that the caller has named.
func (b *broker) hostIDs(user, group uint32) (hostUser, hostGroup uint32, err error) {
	maps := b.container.IDs
	if maps == nil {
		return user, group, nil
	}
	translate := func(m namespace.IDMap, id uint32) uint32 {
		outside, known := m.Outside(id)
		if id == unchanged {
			return id
		}
		if !known {
			err = unix.EINVAL
		}
		return outside
	}
	hostUser = translate(maps.Users, user)
	hostGroup = translate(maps.Groups, group)
	return hostUser, hostGroup, err
}

// translateACL rewrites, in place, the users and groups that the value of an extended attribute names.
func (b *broker) translateACL(key string, value []byte) error {
	const header, entry, userTag, groupTag = 4, 8, 2, 8
	if key != "system.posix_acl_access" && key != "system.posix_acl_default" {
		return nil
	}
	for at := header; at+entry <= len(value); at += entry {
		var err error
		id := binary.LittleEndian.Uint32(value[at+4:])
		switch binary.LittleEndian.Uint16(value[at:]) {
		case userTag:
			id, _, err = b.hostIDs(id, unchanged)
		case groupTag:
			_, id, err = b.hostIDs(unchanged, id)
		}
		if err != nil {
			return err
		}
		binary.LittleEndian.PutUint32(value[at+4:], id)
	}
	return nil
}

// translateCredentials rewrites a struct ucred in place, with the broker's pid: the only one that it may claim.
func (b *broker) translateCredentials(data []byte) error {
	if len(data) < unix.SizeofUcred {
		return unix.EINVAL
	}
	order := binary.NativeEndian
	user, group, err := b.hostIDs(order.Uint32(data[4:]), order.Uint32(data[8:]))
	order.PutUint32(data, uint32(os.Getpid()))
	order.PutUint32(data[4:], user)
	order.PutUint32(data[8:], group)
	return err
}
