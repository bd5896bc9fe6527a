//go:build e2e

package conformance

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

// setLimit sets a soft limit, and returns what puts the old one back.
func (p *puppet) setLimit(resource, soft int) (restore func()) {
	p.Helper()
	old := p.do(call("prlimit64", 0, resource, 0, []int64{0, 0})).Args[3].Data
	p.must("prlimit64", 0, resource, append(words(int64(soft)), old[8:]...), 0)
	return func() { p.must("prlimit64", 0, resource, old, 0) }
}

// leaveNoDescriptor lowers the limit to the first number that is free.
func (p *puppet) leaveNoDescriptor() (restore func()) {
	p.Helper()
	free := p.must("dup", 0)
	p.must("close", free)
	return p.setLimit(unix.RLIMIT_NOFILE, free)
}

func TestAnOpenWithNoRoomChangesNothing(t *testing.T) {
	each(t, allModes, func(s *scene) {
		s.tree(".", "top/precious", "top/link -> precious", "top/dangling -> new")
		s.Plain("touch -d @5 top top/precious")
		before := s.snapshot("top")
		for _, p := range []*puppet{s.unconfined(), s.confined(nil, "")} {
			p.allows(opening("earlier", unix.O_CREAT|unix.O_WRONLY)) // while the limit is still high
			p.leaveNoDescriptor()
			for _, name := range []string{"precious", "link", "new", "dangling", "missing/new"} {
				for _, flags := range []int{unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC, unix.O_TRUNC, unix.O_RDONLY} {
					s.expect(name, p.open("top/"+name, flags), unix.EMFILE)
				}
			}
			if after := s.snapshot("top"); after != before {
				s.Fatalf("failed opens turned\n%sinto\n%s", before, after)
			}
		}
	})
}

// Other threads take the last descriptor while an open is under way.
func TestAnOpenThatLosesItsRoomChangesNothing(t *testing.T) {
	const script = `
import errno, os, resource, sys, threading
sys.setswitchinterval(1e-5)
free = os.dup(0)
os.close(free)
resource.setrlimit(resource.RLIMIT_NOFILE, (free + 1, free + 1))
def compete():
    while True:
        try: os.close(os.dup(0))
        except OSError: pass
threading.Thread(target=compete, daemon=True).start()
for n in range(%d):
    for name in (f"old{n}", f"new{n}"):
        try: os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
        except OSError as e:
            assert e.errno == errno.EMFILE, e
            print(name, flush=True)
os._exit(0)
`
	flooding(t, bothWays[:1], func(s *scene) {
		count := harness.Scale(300, 20)
		s.Until("an open to fail", func() bool {
			s.Plain("rm -f new*")
			for n := range count {
				s.Write(fmt.Sprint("old", n), "precious")
			}
			failed := strings.Fields(s.Allowed("", harness.Python(fmt.Sprintf(script, count))))
			for _, name := range failed {
				text, err := os.ReadFile(s.path(name))
				if strings.HasPrefix(name, "new") && err == nil {
					s.Errorf("an open that failed made %s", name)
				} else if strings.HasPrefix(name, "old") && string(text) != "precious" {
					s.Errorf("an open that failed left %q in %s", text, name)
				}
			}
			return len(failed) > 0
		})
	})
}

func TestTheFileSizeLimitIsTheCallers(t *testing.T) {
	const script = `
import errno, os, resource, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
fd = os.open("file", os.O_WRONLY | os.O_CREAT)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for file, size in ("file", 50), ("file", 101), (fd, 101), (fd, 100):
    try: os.truncate(file, size)
    except OSError as e: print(errno.errorcode[e.errno], end=" ")
    print(os.path.getsize("file"), bool(signal.sigtimedwait([signal.SIGXFSZ], 0)))
os.unlink("file")
`
	const want = "50 False\nEFBIG 50 True\nEFBIG 50 True\n100 False\n"
	each(t, bothWays, func(s *scene) {
		for _, p := range []*puppet{s.unconfined(), s.confined(files{"no_delete": {"./kept"}}, "")} {
			if got := p.works(harness.Python(script)); got != want {
				s.Errorf("got\n%swant\n%s", got, want)
			}
		}
	})
}

func TestATruncationThatFailsLeavesNoDescriptor(t *testing.T) {
	each(t, bothWays[:1], func(s *scene) {
		for _, p := range []*puppet{s.unconfined(), s.confined(nil, "")} {
			sealed := p.must("memfd_create", "sealed", unix.MFD_ALLOW_SEALING)
			p.must("write", sealed, "x", 1)
			p.must("fcntl", sealed, unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
			free := p.must("dup", 0)
			p.must("close", free)
			s.expect("a sealed file", p.open(fmt.Sprint("/dev/fd/", sealed), unix.O_WRONLY|unix.O_TRUNC), unix.EPERM)
			s.expect("the next descriptor", p.try("fcntl", free, unix.F_GETFD), unix.EBADF)
		}
	})
}

// The broker holds a caller on one CPU for an instant, which no thread may see or be left with.
func TestAffinityIsTheCallersOwn(t *testing.T) {
	const script = `
import os, threading
for cpus in os.sched_getaffinity(0), {max(os.sched_getaffinity(0))}:
    os.sched_setaffinity(0, cpus)
    seen, done = set(), threading.Event()
    def look():
        while not done.is_set(): seen.add(frozenset(os.sched_getaffinity(os.getpid())))
    watcher = threading.Thread(target=look)
    for n in range(%d):
        os.close(os.open("file", os.O_WRONLY | os.O_CREAT))
        if n == 10: watcher.start()
    done.set()
    watcher.join()
    assert seen | {frozenset(os.sched_getaffinity(0))} == {frozenset(cpus)}, seen
`
	flooding(t, bothWays[:1], func(s *scene) {
		s.confined(nil, "").works(harness.Python(fmt.Sprintf(script, harness.Scale(1000, 20))))
	})
}
