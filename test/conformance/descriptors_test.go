//go:build e2e

package conformance

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// The kernel tells no path that is longer than 4,096 bytes, but a descriptor still has its rules.
func TestDescriptorsOfDeepFiles(t *testing.T) {
	each(t, mixed, func(s *scene) {
		plain, p := s.unconfined(), s.confined(files{"protect": {"**/kept"}}, "")
		name := strings.Repeat("d", 250)
		for range 20 {
			p.allows(mkdir(name), call("chdir", name))
			plain.must("chdir", name)
		}
		plain.allows(toWrite("free"), toWrite("kept"))
		changes := []sys{
			call("fchmod", fileFD, 0o600), call("fchown", fileFD, s.UID, s.UID), call("utimensat", fileFD, 0, 0, 0),
			opening(fmt.Sprint("/dev/fd/", fileFD), unix.O_WRONLY),
		}
		p.must("dup3", p.must("openat", cwd, "free", unix.O_RDONLY), fileFD, 0)
		p.allows(changes...)
		for _, q := range []*puppet{p, plain} {
			q.must("dup3", q.must("openat", cwd, "kept", unix.O_RDONLY), fileFD, 0)
		}
		p.refuses(plain, changes...)
	})
}

// Programs that hold keys, such as ssh-agent, are not dumpable. Their entries in /proc are then root's.
func TestDescriptorsOfAProcessThatIsNotDumpable(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree(".", "file")
		for _, p := range []*puppet{s.unconfined(), s.confined(nil, "")} {
			p.must("prctl", unix.PR_SET_DUMPABLE, 0)
			file, memory := p.must("openat", cwd, "file", unix.O_RDONLY), p.must("memfd_create", "m", 0)
			pipe := intAt(p.do(call("pipe2", ints(0, 0), 0)).Args[0].Data, 0)
			for _, fd := range []int{file, memory, pipe} {
				for _, folder := range []string{"/dev/fd/", "/proc/self/fd/", "/proc/thread-self/fd/"} {
					name := fmt.Sprint(folder, fd)
					p.allows(toRead(name), opening(name, unix.O_RDWR), call("fchmodat", cwd, name, 0o600))
				}
			}
			if !s.hiding && !contained { // a broker that opens every file cannot open this folder, which is now root's
				p.allows(toRead("/dev/fd"))
			}
		}
	})
}

func TestWritingToAPipeByNameIsNoRefusal(t *testing.T) {
	each(t, bothWays[:1], func(s *scene) {
		s.Allowed("", "(echo x >/dev/stdout) | cat", "--fail-on-denial")
	})
}
