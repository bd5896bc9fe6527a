//go:build e2e

package conformance

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/sysnames"
	"github.com/agentd/agentd/test/internal/harness"
)

// random returns the same numbers in each run, or others for each value of $SEED.
func random(stream int) *rand.Rand {
	seed, _ := strconv.ParseUint(os.Getenv("SEED"), 10, 64)
	return rand.New(rand.NewPCG(seed, uint64(stream)))
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// oddName is often wrong in some way. None leads more than one folder up.
func oddName(r *rand.Rand) string {
	return pick(r, "", "", "", "", "./", "d/", "d//", "ld/", "d/../", "ld/../", "f/", "missing/", "shut/",
		"/proc/self/cwd/", fmt.Sprint("/dev/fd/", folderFD, "/")) +
		pick(r, "f", "f", "d", "d", "e", "lf", "ld", "dangling", "loop", "new", "new", "roots") +
		pick(r, "", "", "", "", "", "", "", "/", "/.")
}

func oddCall(r *rand.Rand, uid int) sys {
	a := oddName(r)
	b := oddName(r)
	dir := pick(r, cwd, cwd, cwd, folderFD, folderFD, folderFD, folderFD, 999)
	mode := pick(r, 0o777, 0o755, 0o700, 0o2775, 0o4711, 0o500)
	follow := pick(r, 0, 0, unix.AT_SYMLINK_NOFOLLOW, unix.AT_EMPTY_PATH)
	flags := pick(r, unix.O_RDONLY, unix.O_WRONLY, unix.O_RDWR) | unix.O_NONBLOCK |
		pick(r, 0, 0, unix.O_NOFOLLOW, unix.O_APPEND, unix.O_CLOEXEC, unix.O_NOATIME) |
		pick(r, 0, 0, unix.O_CREAT, unix.O_CREAT|unix.O_EXCL, unix.O_CREAT|unix.O_TRUNC, unix.O_TRUNC, unix.O_DIRECTORY,
			unix.O_TMPFILE, unix.O_PATH)
	open := call("openat", dir, a, flags, mode)
	return pick(r, open, open, open, open,
		call("mkdirat", dir, a, mode),
		call("mknodat", dir, a, pick(r, unix.S_IFIFO, unix.S_IFREG, unix.S_IFSOCK)|mode, 0),
		call("symlinkat", pick(r, "f", "d", "d/", "f/", "new", "loop"), dir, a),
		call("unlinkat", dir, a, pick(r, 0, unix.AT_REMOVEDIR)),
		call("renameat2", dir, a, cwd, b, pick(r, 0, 0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE)),
		call("linkat", dir, a, cwd, b, pick(r, 0, unix.AT_SYMLINK_FOLLOW)),
		call("truncate", a, pick(r, 0, 9)),
		call("fchmodat", dir, a, mode),
		call("fchownat", dir, a, pick(r, -1, uid, 0), pick(r, -1, uid), follow),
		call("utimensat", dir, a, []int64{1, 2, 3, pick[int64](r, 4, unix.UTIME_NOW, unix.UTIME_OMIT)}, follow),
		call(pick(r, "setxattr", "lsetxattr"), a, attribute, "v", 1, pick(r, 0, unix.XATTR_CREATE)),
		call("umask", pick(r, 0, 0o22, 0o77)),
	)
}

// outcome makes a call, and describes its result, with the flags of a descriptor that it returns.
func (p *puppet) outcome(s sys) string {
	p.Helper()
	r := p.do(s)
	if r.Errno != 0 {
		return r.Errno.Error()
	}
	if !s.Opens {
		return fmt.Sprint(r.Value)
	}
	defer p.must("close", r.Value)
	// O_NOFOLLOW says only how the file was found.
	return fmt.Sprintf("flags %o, %d",
		p.must("fcntl", r.Value, unix.F_GETFL)&^unix.O_NOFOLLOW, p.must("fcntl", r.Value, unix.F_GETFD))
}

func (s sys) String() string {
	text := sysnames.Name(s.Number)
	for _, a := range s.Args {
		if a.Data != nil {
			text += fmt.Sprintf(" %.120q", a.Data)
		} else {
			text += fmt.Sprintf(" %#o", a.Number)
		}
	}
	return text
}

// hardship is a condition that a puppet is put under for one round.
type hardship struct {
	name  string
	begin func(p *puppet, r *rand.Rand) (end func())
}

var hardships = []hardship{
	{"at ease", func(*puppet, *rand.Rand) func() { return func() {} }},
	{"with no descriptor left", func(p *puppet, _ *rand.Rand) func() { return p.leaveNoDescriptor() }},
	{"with a limit on file size", func(p *puppet, r *rand.Rand) func() {
		return p.setLimit(unix.RLIMIT_FSIZE, r.IntN(9))
	}},
	{"in a storm of signals", func(p *puppet, _ *rand.Rand) func() { return p.storm(unix.SIGUSR1) }},
	{"beside blocked calls", func(p *puppet, _ *rand.Rand) func() { return p.block(3) }},
}

// What the policy allows has the same results, errors, modes and owners as unconfined.
func TestDifferential(t *testing.T) {
	each(t, allModes, func(s *scene) {
		plain, p := s.unconfined(), s.confined(nil, "")
		r := random(len(s.name) + int(s.name[0]))
		for round := range harness.Scale(12, 1) * len(hardships) {
			hard := hardships[round%len(hardships)]
			var ends []func()
			theirs, ours := fmt.Sprint("plain/", round), fmt.Sprint("confined/", round)
			for dir, p := range map[string]*puppet{theirs: plain, ours: p} {
				s.tree(dir+"/top", "f", "d/f", "d/d/", "e/", "shut/f", "roots", "lf -> f", "ld -> d",
					"dangling -> new", "loop -> loop")
				s.Must(os.Chmod(s.path(dir+"/top/shut"), 0))
				s.Must(os.Chown(s.path(dir+"/top/roots"), 0, 0))
				p.enter(dir + "/top")
				ends = append(ends, hard.begin(p, random(round)))
			}
			for range 50 {
				c := oddCall(r, s.UID)
				if got, want := p.outcome(c), plain.outcome(c); got != want {
					s.Errorf("round %d, %s: %v: got %q, unconfined %q", round, hard.name, c, got, want)
				}
			}
			for _, end := range ends {
				end()
			}
			if got, want := s.snapshot(ours), s.snapshot(theirs); got != want {
				s.Fatalf("round %d, %s, left\n%sand unconfined\n%s", round, hard.name, got, want)
			}
		}
		for _, c := range []sys{
			call("openat", cwd, 1, unix.O_WRONLY), call("mkdirat", cwd, 0, 0), call("unlinkat", cwd, "f", 1),
			call("renameat2", cwd, "f", cwd, "g", 3), call("fchmod", folderFD, 0o700), call("fchown", 999, -1, -1),
			call("utimensat", cwd, ".", 1, 0), call("utimes", ".", []int64{0, 1e6, 0, 0}),
			call("setxattr", ".", attribute, 1, 1<<20, 0), call("connect", folderFD, address("f"), 3),
			call("bind", 0, address("f"), 3), call("mkdirat", cwd, "", 0), call("symlinkat", "", cwd, "g"),
			call("mkdirat", cwd, strings.Repeat("n", 256), 0), opening(strings.Repeat("d/", 2048), unix.O_RDWR),
			call("kill", 1<<30, 0), call("tgkill", 0, 0, 0), call("pidfd_send_signal", 0, 0, 0, 0),
		} {
			if got, want := p.outcome(c), plain.outcome(c); got != want {
				s.Errorf("%v: got %q, unconfined %q", c, got, want)
			}
		}
	})
}

// Once the sandbox has closed a descriptor, nobody has a copy that keeps a lock, a name or a writer.
func TestCloseIsFinal(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree(".", "file")
		p := s.confined(nil, "")
		fd := p.socket(unix.SOCK_STREAM) // the lowest free number, which each round gets again
		p.must("close", fd)
		open := opening("file", unix.O_RDWR)
		open.Opens = false
		for name, calls := range map[string][]sys{
			"lock": {open, call("flock", fd, unix.LOCK_EX|unix.LOCK_NB), call("close", fd)},
			"name": {
				call("socket", unix.AF_UNIX, unix.SOCK_STREAM, 0), to("bind", fd, s.abstract("name")),
				call("close", fd),
			},
		} {
			rounds := harness.Scale(2000, 100)
			for i, got := range p.ask(order{Loop: &loop{Use: calls, Threads: 1, Rounds: rounds}}).Tallies {
				if got.Errnos[0] != rounds {
					s.Errorf("%s: %v: %v", name, calls[i], got.Errnos)
				}
			}
		}
	})
}
