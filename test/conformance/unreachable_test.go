//go:build e2e

package conformance

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

// The kernel names a file on a mount that has gone from the top of that mount, and a folder that was moved out of a
// bound one "/". Here both names then spell the workspace.
func TestAFileThatHasLostItsPathIsNotTakenForAnother(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		inner := s.Workspace[1:]
		temp := s.hostTemp("stays/"+inner+"/file", "stays/leaves/"+inner+"/file")
		s.tree("../outer/disk", inner+"/file")
		disk := s.path("../outer/mounted")
		s.folder(disk)
		s.Must(unix.Mount(s.path("../outer/disk"), disk, "", unix.MS_BIND, ""))
		p := s.confined(files{"read": {"~/outer"}, "write": {temp + "/stays"}}, "")
		plain := s.unconfined()
		for number, name := range map[int]string{
			40: disk, 41: disk + s.Workspace, 42: disk + s.path("file"), 43: temp + "/stays/leaves",
		} {
			for _, q := range []*puppet{p, plain} {
				q.must("dup3", q.must("openat", cwd, name, unix.O_RDONLY, 0), number, 0)
			}
		}
		p.allows(call("mkdirat", 43, "before", 0o755))

		// The view loses a mount whose folder is removed.
		s.Must(unix.Unmount(disk, unix.MNT_DETACH))
		s.Must(os.Remove(disk))
		s.Plain(fmt.Sprintf("mv %[1]s/stays/leaves %[1]s/left", temp))
		p.refuses(plain,
			call("mkdirat", 40, inner+"/new", 0o755), call("openat", 41, "made", unix.O_WRONLY|unix.O_CREAT, 0o644),
			call("fchmod", 42, 0o600), opening("/proc/self/fd/42", unix.O_WRONLY), call("unlinkat", 41, "file", 0),
			call("mkdirat", 43, inner+"/new", 0o755), call("openat", 43, inner+"/file", unix.O_WRONLY, 0))
	})
}
