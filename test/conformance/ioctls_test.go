//go:build e2e

package conformance

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

const fatSetAttributes = 0x40047211

// writingIoctls change a file through a descriptor that is open only for reading, so they need the right to write.
var writingIoctls = map[string]int{
	"FAT_IOCTL_SET_ATTRIBUTES":      fatSetAttributes,
	"EXT4_IOC_MIGRATE":              0x6609,
	"F2FS_IOC_START_ATOMIC_WRITE":   0xf501,
	"F2FS_IOC_COMMIT_ATOMIC_WRITE":  0xf502,
	"F2FS_IOC_ABORT_ATOMIC_WRITE":   0xf505,
	"F2FS_IOC_START_ATOMIC_REPLACE": 0xf519,
	"F2FS_IOC_SET_PIN_FILE":         0x4004f50d,
	"CIFS_IOC_SET_INTEGRITY":        0xcf04,
	"ZFS_IOC_SETDOSFLAGS":           0x40088302,
}

// deniedIoctls reach further than the file, or cannot be undone, so no sandbox has them.
var deniedIoctls = map[string]int{
	"BTRFS_IOC_SNAP_CREATE":            0x50009401,
	"BTRFS_IOC_SUBVOL_CREATE":          0x5000940e,
	"BTRFS_IOC_SNAP_DESTROY":           0x5000940f,
	"BTRFS_IOC_SNAP_CREATE_V2":         0x50009417,
	"BTRFS_IOC_SUBVOL_CREATE_V2":       0x50009418,
	"BTRFS_IOC_SNAP_DESTROY_V2":        0x5000943f,
	"BTRFS_IOC_SUBVOL_SETFLAGS":        0x4008941a,
	"BTRFS_IOC_SET_RECEIVED_SUBVOL":    0xc0c89425,
	"BTRFS_IOC_SET_RECEIVED_SUBVOL_32": 0xc0c09425,
	"BCH_IOCTL_SUBVOLUME_DESTROY":      0x4020bc11,
	"BCHFS_IOC_REINHERIT_ATTRS":        0x8008bc40,
	"FS_IOC_ENABLE_VERITY":             unix.FS_IOC_ENABLE_VERITY,
	"FS_IOC_SET_ENCRYPTION_POLICY":     unix.FS_IOC_SET_ENCRYPTION_POLICY,
	"FS_IOC_REMOVE_ENCRYPTION_KEY":     unix.FS_IOC_REMOVE_ENCRYPTION_KEY,
	"FS_IOC_SETVERSION":                0x40087602,
	"EXT4_IOC_SETVERSION":              0x40086604,
	"F2FS_IOC_RELEASE_COMPRESS_BLOCKS": 0x8008f512,
	"F2FS_IOC_RESERVE_COMPRESS_BLOCKS": 0x8008f513,
	"OCFS2_IOC_REFLINK":                0x40186f04,
	"CEPH_IOC_SET_LAYOUT":              0x40289702,
	"CEPH_IOC_SET_LAYOUT_POLICY":       0x40289705,
	"CIFS_QUERY_INFO":                  0xc018cf07,
}

func (p *puppet) ioctlOn(name string, request int, argument []byte) unix.Errno {
	p.Helper()
	return p.using(toRead(name), func(fd int) unix.Errno { return p.try("ioctl", fd, request, argument) })
}

// tmpfs has none of these, so a refusal can only be agentd's.
func TestIoctlsOfOtherFileSystems(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.mount(".", "-t", "tmpfs", "tmpfs")
		s.tree(".", "kept", "free")
		plain, p := s.unconfined(), s.confined(files{"protect": {"./kept"}}, "")
		zeros := make([]byte, 4096)
		for name, request := range writingIoctls {
			s.expect(name, p.ioctlOn("kept", request, zeros), unix.EACCES)
			s.expect(name+" on a writable file", p.ioctlOn("free", request, zeros), unix.ENOTTY)
			s.expect(name+" unconfined", plain.ioctlOn("kept", request, zeros), unix.ENOTTY)
		}
		for name, request := range deniedIoctls {
			s.expect(name, p.ioctlOn("kept", request, zeros), unix.EPERM)
			s.expect(name+" unconfined", plain.ioctlOn("kept", request, zeros), unix.ENOTTY)
		}
		s.recorded(sought{audit.File, audit.Deny, "write", s.path("kept")})
	})
}

// On FAT, the attribute "read only" is the file's mode.
func TestAttributesOnFAT(t *testing.T) {
	each(t, mixed[:1], func(s *scene) {
		s.makeImage("vfat")
		s.mount("../disk", "-t", "vfat", "-o", fmt.Sprintf("loop,uid=%d,gid=%[1]d,umask=022", s.UID),
			s.path("../image"))
		s.Plain("touch ../disk/kept ../disk/free")
		// FAT ignores case, so a rule can only cover the whole of it.
		reader, writer := s.confined(files{"read": {"~/disk"}}, ""), s.confined(files{"write": {"~/disk"}}, "")
		makeReadOnly := func(q *puppet, name string, want unix.Errno) {
			s.expect(name, q.ioctlOn(name, fatSetAttributes, ints(1)), want)
			info, err := os.Stat(s.path(name))
			s.Must(err)
			if changed := info.Mode()&0o200 == 0; changed != (want == 0) {
				s.Errorf("%s has the mode %v", name, info.Mode())
			}
		}
		makeReadOnly(writer, "../disk/free", 0)
		makeReadOnly(reader, "../disk/kept", unix.EACCES)
		makeReadOnly(s.unconfined(), "../disk/kept", 0)
	})
}

// Root may use a device that it may write to, but neither remove nor change it.
func TestDevicesStayUnderRoot(t *testing.T) {
	eachAs(t, 0, mixed, func(s *scene) {
		s.mount("../devices", "-t", "tmpfs", "tmpfs") // which allows devices
		s.tree("../devices", "folder/file", "folder/spare")
		for _, name := range []string{"single", "folder/null", "folder/second", "folder/third"} {
			s.Must(unix.Mknod(s.path("../devices/"+name), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
		}
		s.Workspace = s.path("../devices/folder")
		plain, p := s.unconfined(), s.confined(files{"write": {s.path("../single")}}, "")
		p.allows(toWrite("../single"), toWrite("null"), touch("null"))
		p.refuses(plain,
			call("fchmodat", cwd, "null", 0o600), call("fchownat", cwd, "null", 0, 0, 0),
			rename("null", "moved"), rename("file", "second"), exchange("spare", "third"),
			call("unlinkat", cwd, "third", 0), call("unlinkat", cwd, "../single", 0))
		for _, e := range s.recorded(sought{audit.File, audit.Deny, "delete", s.path("../single")}) {
			if e.Kind == audit.File && e.Verdict == audit.Deny && e.Rule != "agentd:files" {
				s.Errorf("unexpected: %+v", e)
			}
		}
	})
}
