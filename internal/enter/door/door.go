// Package door is the daemon's side of the way into a view.
//
// A command must be agentctl's child, yet joining a namespace takes privilege. So agentctl starts the door, one page of
// C in c/door.c, which joins and then becomes the launcher. It is there only while a daemon runs.
package door

//go:generate ./generate.sh

import (
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

//go:embed obj
var programs embed.FS

const (
	name = "agentd-launch"
	// capabilities are those that setns needs.
	capabilities = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_CHROOT
)

// Door is the installed program.
type Door struct {
	Path string
	file os.FileInfo
}

// Install puts the program on a tmpfs at dir. The disk might ignore file capabilities, and would keep it past a reboot.
func Install(dir string) (*Door, error) {
	program, err := programs.ReadFile("obj/" + runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(Remove(dir), os.Mkdir(dir, 0o755)); err != nil {
		return nil, err
	}
	if err := unix.Mount("agentd", dir, "tmpfs", unix.MS_NODEV, "mode=755,size=64k"); err != nil {
		return nil, errors.Join(fmt.Errorf("mount a tmpfs on %s: %w", dir, err), Remove(dir))
	}
	d := &Door{Path: filepath.Join(dir, name)}
	if err := d.write(program); err != nil {
		return nil, errors.Join(err, Remove(dir))
	}
	return d, nil
}

func (d *Door) write(program []byte) (err error) {
	if err := os.WriteFile(d.Path, program, 0o600); err != nil {
		return err
	}
	// They are permitted and not effective, so that a caller who cannot have them can still execute it.
	const revision2 = 0x02000000
	value, _ := binary.Append(nil, binary.LittleEndian, [5]uint32{revision2, capabilities}) // numbers always encode
	if err := unix.Setxattr(d.Path, "security.capability", value, 0); err != nil {
		return fmt.Errorf("give %s its file capabilities, which takes CAP_SETFCAP: %w", d.Path, err)
	}
	if err := os.Chmod(d.Path, 0o755); err != nil {
		return err
	}
	d.file, err = os.Stat(d.Path)
	return err
}

// Remove takes the program and its folder away, if they are there.
func Remove(dir string) error {
	// Views have copies of the mount, and a user may hold the file open, so it loses its capabilities first.
	_ = unix.Removexattr(filepath.Join(dir, name), "security.capability")
	_ = unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	return os.RemoveAll(dir)
}

// Holds reports whether a process waits in this door. It then has the door's capabilities, so its user can neither
// trace it nor change its descriptors. They are looked at last, since no program that follows the door has them.
func (d *Door) Holds(pid int) bool {
	program, err := os.Stat(proc.Path(pid, "exe"))
	if err != nil || !os.SameFile(program, d.file) {
		return false
	}
	status, err := proc.ReadStatus(pid)
	return err == nil && status.Number("CapPrm", 16)&capabilities == capabilities
}

// Open lets the door in process p go on, into the mount and IPC namespaces if they are given. end is the descriptor
// that it has named to its parent. discard closes a descriptor that may be the user's.
func (d *Door) Open(p *proc.Process, end int, discard func(fd int), namespaces ...int) error {
	notTheDoors := fmt.Errorf("descriptor %d of process %d is not the socket of a door that waits", end, p.PID)
	// Only what the door has made itself closes at an exec. Any other descriptor came from its user, who must not get
	// the namespaces, and even to close a copy of one could hang.
	waits := d.Holds(p.PID)
	info, err := proc.Read(proc.Path(p.PID, "fdinfo/"+strconv.Itoa(end)))
	if !waits || err != nil || proc.Status(info).Number("flags", 8)&unix.O_CLOEXEC == 0 {
		return notTheDoors
	}
	socket, err := p.File(end)
	if err != nil {
		return fmt.Errorf("descriptor %d of process %d: %w", end, p.PID, err)
	}
	// Another call may have let it go on meanwhile.
	if !d.Holds(p.PID) {
		discard(socket)
		return notTheDoors
	}
	defer unix.Close(socket)
	var rights []byte
	if len(namespaces) > 0 {
		rights = unix.UnixRights(namespaces...)
	}
	return unix.Sendmsg(socket, []byte{0}, rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}
