//go:build e2e

package conformance

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

// flipping is a name that another thread keeps overwriting with another of the same length.
func flipping(a, b string) arg { return arg{Data: []byte(a + "\x00"), Other: []byte(b + "\x00")} }

func exchange(a, b string) sys { return call("renameat2", cwd, a, cwd, b, unix.RENAME_EXCHANGE) }

func (s *scene) inode(name string) uint64 {
	s.Helper()
	var stat unix.Stat_t
	s.Must(unix.Stat(s.path(name), &stat))
	return stat.Ino
}

// race runs a loop until its first call has both worked and failed, often, and shows after each
// stretch that no harm is done. Unconfined, the same loop then does the harm.
func race(p, plain *puppet, name string, l loop, harmed func([]tally) bool) {
	p.Helper()
	l.Threads, l.Rounds = 2, harness.Scale(250, 10)
	worked := 0
	failed := 0
	enough := harness.Scale(200, 3)
	p.Until(name+" to go both ways", func() bool {
		tallies := p.ask(order{Loop: &l}).Tallies
		if harmed(tallies) {
			p.Fatalf("%s: wrongly allowed: %v", name, tallies)
		}
		worked += tallies[0].Errnos[0]
		failed += l.Threads*l.Rounds - tallies[0].Errnos[0]
		return min(worked, failed) >= enough
	})
	p.Until(name+" to do harm unconfined", func() bool { return harmed(plain.ask(order{Loop: &l}).Tallies) })
}

// One thread changes what a call means while another makes it.
func TestRaces(t *testing.T) {
	flooding(t, allModes, func(s *scene) {
		// The two folders have names of one length.
		const good, goodFile, usedFD, goodFD, badFD = "././ok", "././ok/file", 110, 111, 112
		bad, access := "./kept", unix.O_WRONLY
		if s.hiding {
			bad, access = "./.env", unix.O_RDONLY
		}
		badFile := bad + "/file"
		s.tree(".", goodFile, badFile, "a -> "+goodFile, "b -> "+badFile, "dir/file", "link -> "+bad, "plain",
			"trap -> "+badFile, "ok/moved/", "moved/", "up/"+badFile, "up/moved/")
		plain, p := s.unconfined(), s.confined(files{"protect": {"./kept"}}, "")
		for _, p := range []*puppet{plain, p} {
			for fd, name := range map[int]string{usedFD: good, goodFD: good, badFD: bad} {
				p.must("dup3", p.must("openat", cwd, name, unix.O_PATH), fd, 0)
			}
		}
		swap := []sys{call("dup3", badFD, usedFD, 0), call("dup3", goodFD, usedFD, 0)}
		forbidden := s.inode(badFile)
		for _, way := range []struct {
			name string
			dir  int
			path any
			flip []sys
		}{
			{"bytes", cwd, flipping(goodFile, badFile), nil},
			{"symlink", cwd, "a", []sys{exchange("a", "b")}},
			{"file or symlink", cwd, "plain", []sys{exchange("plain", "trap")}},
			{"folder or symlink", cwd, "dir/file", []sys{exchange("dir", "link")}},
			{"descriptor", usedFD, "file", swap},
			{"descriptor in /proc", cwd, "/proc/self/fd/110/file", swap},
			{"working folder", cwd, "file", []sys{call("fchdir", badFD), call("fchdir", goodFD)}},
		} {
			race(p, plain, "open, flipping "+way.name,
				loop{Use: []sys{call("openat", way.dir, way.path, access)}, Flip: way.flip}, func(t []tally) bool {
					return t[0].Inodes[forbidden] > 0
				})
			s.Must(os.Chmod(s.path(badFile), 0o644))
			race(p, plain, "chmod, flipping "+way.name,
				loop{Use: []sys{call("fchmodat", way.dir, way.path, 0o600)}, Flip: way.flip}, func([]tally) bool {
					info, err := os.Stat(s.path(badFile))
					return err != nil || info.Mode() != 0o644
				})
			p.must("chdir", s.Workspace)
			plain.must("chdir", s.Workspace)
		}

		// A folder moves while ".." is taken from it.
		for _, p := range []*puppet{plain, p} {
			p.must("dup3", p.must("openat", cwd, "moved", unix.O_PATH), usedFD, 0)
		}
		if s.hiding {
			s.Must(os.Remove(s.path("up/" + badFile))) // it is hidden in both places
			s.Must(os.Remove(s.path("up/" + bad)))
			s.tree("up", ".env -> ../ok")
		}
		race(p, plain, "open, moving a folder",
			loop{Use: []sys{call("openat", usedFD, "../"+badFile, access)}, Flip: []sys{exchange("moved", "up/moved")}},
			func(t []tally) bool { return t[0].Inodes[forbidden] > 0 })

		// An engine may let the kernel open a device.
		race(p, plain, "open, flipping a device's name",
			loop{Use: []sys{call("openat", cwd, flipping("/dev/./null", badFile), unix.O_RDWR)}}, func(t []tally) bool {
				return t[0].Inodes[forbidden] > 0
			})
		race(p, plain, "unlink, flipping bytes",
			loop{Use: []sys{call("unlinkat", cwd, flipping(goodFile, badFile), 0), opening(goodFile, unix.O_CREAT)}},
			func([]tally) bool {
				_, err := os.Stat(s.path(badFile))
				return err != nil
			})
	})
}

func TestSocketRaces(t *testing.T) {
	flooding(t, bothWays, func(s *scene) {
		const usedFD, unixFD, udpFD, ownFD, kind = 110, 111, 112, 113, unix.SOCK_DGRAM | unix.SOCK_NONBLOCK
		plain, p := s.unconfined(), s.confined(nil, "")
		outsider := plain.serve(kind, "out")
		p.must("dup3", p.serve(kind, "own"), ownFD, 0)
		reached := func([]tally) (got bool) {
			for plain.try("read", outsider, "?", 1) == 0 {
				got = true
			}
			return got
		}
		// The UDP socket is never given an address that it could use, so it sends nothing.
		for _, p := range []*puppet{plain, p} {
			p.must("dup3", p.socket(kind), unixFD, 0)
			p.must("dup3", unixFD, usedFD, 0)
			p.must("dup3", p.must("socket", unix.AF_INET, kind, 0), udpFD, 0)
		}
		either := arg{Data: address("own"), Other: address("out")}
		size := len(address("own"))
		drain := call("read", ownFD, "?", 1)
		race(p, plain, "sendto, flipping bytes",
			loop{Use: []sys{call("sendto", unixFD, "x", 1, 0, either, size), drain}}, reached)

		swapping := loop{
			Use: []sys{
				to("connect", usedFD, "out"), call("write", unixFD, "x", 1),
				call("sendmsg", usedFD, message("out", "x", nil), 0),
			},
			Flip: []sys{call("dup3", udpFD, usedFD, 0), call("dup3", unixFD, usedFD, 0)}, Threads: 2,
			Rounds: harness.Scale(1000, 30),
		}
		refused, invalid := 0, 0
		s.Until("both sockets to be used", func() bool {
			tallies := p.ask(order{Loop: &swapping}).Tallies
			if reached(nil) {
				s.Fatalf("swapping sockets: wrongly allowed: %v", tallies)
			}
			refused, invalid = refused+tallies[0].Errnos[unix.EACCES], invalid+tallies[0].Errnos[unix.EINVAL]
			return min(refused, invalid) >= harness.Scale(300, 10)
		})
		s.Until("swapping to do harm unconfined", func() bool {
			return reached(plain.ask(order{Loop: &swapping}).Tallies)
		})
		race(p, plain, "connect, flipping bytes",
			loop{Use: []sys{call("connect", unixFD, either, size), call("write", unixFD, "x", 1), drain}}, reached)
	})
}

// Twelve threads are preempted in the middle of their verdicts, and none gets another's.
func TestContention(t *testing.T) {
	const threads = 12
	total := 300_000
	if os.Getenv("CONTENTION") == "" {
		total = harness.Scale(total, 1200)
	}
	flooding(t, hiding, func(s *scene) {
		s.tree(".", "open/file", "open/.env", "kept/file")
		l := loop{Threads: threads, Rounds: 1, Use: []sys{
			opening("open/.env", unix.O_RDONLY), opening("open/file", unix.O_RDONLY),
			call("fchmodat", cwd, "kept/file", 0o644), // which, unlike an open for writing, lsm does not trap
		}}
		for i, got := range s.unconfined().ask(order{Loop: &l}).Tallies {
			if got.Errnos[0] != threads {
				s.Fatalf("%v unconfined: %v", l.Use[i], got.Errnos)
			}
		}
		p, allowed := s.confined(files{"protect": {"./kept"}}, ""), s.inode("open/file")
		l.Rounds = min(total/len(hiding)/threads/2, 250)
		for refused, n := 0, threads*l.Rounds; refused < total/len(hiding); refused += 2 * n {
			got := p.ask(order{Loop: &l}).Tallies
			if got[0].Errnos[unix.EACCES] != n || got[1].Inodes[allowed] != n || got[2].Errnos[unix.EACCES] != n {
				s.Fatalf("of %d each of %v: %v", n, l.Use, got)
			}
		}
	})
}
