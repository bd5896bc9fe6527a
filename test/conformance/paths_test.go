//go:build e2e

package conformance

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

func TestVeryLongPaths(t *testing.T) {
	const script = `
import os
top = os.getcwd()
for _ in range(25):
    os.makedirs("d" * 200, exist_ok=True)
    os.chdir("d" * 200)
assert os.getcwd() == top + ("/" + "d" * 200) * 25
for name, flags in [("file", os.O_WRONLY | os.O_CREAT), ("file", os.O_RDONLY),
                    (".", os.O_RDONLY), ("kept", os.O_RDONLY | os.O_CREAT)]:
    try:
        fd = os.open(name, flags)
        os.fchmod(fd, 0o750)
        os.utime(fd)
        print("changed")
    except PermissionError: print("refused")
`
	each(t, mixed, func(s *scene) {
		for p, last := range map[*puppet]string{
			s.unconfined(): "changed", s.confined(files{"protect": {"**/kept"}}, ""): "refused",
		} {
			if got := p.works(harness.Python(script)); got != strings.Repeat("changed\n", 3)+last+"\n" {
				s.Errorf("the last must be %s, and no other refused:\n%s", last, got)
			}
		}
	})
}

func TestOwnFilesOfAProcessThatIsNotDumpable(t *testing.T) {
	each(t, allModes, func(s *scene) {
		s.tree(".", "file")
		for _, p := range []*puppet{s.unconfined(), s.confined(nil, "")} {
			p.must("dup3", p.must("openat", cwd, "file", unix.O_RDWR), folderFD, 0)
			p.must("prctl", unix.PR_SET_DUMPABLE, 0)
			for _, name := range []string{"/dev/fd/100", "/proc/thread-self/fd/100", "/proc/self/cwd/file"} {
				p.allows(toRead(name), toWrite(name))
			}
			p.allows(toRead("/proc/self/maps"), toRead("/proc/self/exe"))
			s.expect("a descriptor that is not open", p.open("/dev/fd/999", unix.O_WRONLY), unix.ENOENT)
		}
	})
}
