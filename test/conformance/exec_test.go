//go:build e2e

package conformance

import (
	"debug/elf"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/test/internal/harness"
)

// withLoader copies a program, makes the copy name another loader, and returns the one that it named.
func (s *scene) withLoader(program, copyName, loader string) (usual string) {
	s.Helper()
	image, err := os.ReadFile(program)
	s.Must(err)
	file, err := elf.Open(program)
	s.Must(err)
	defer file.Close()
	i := slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if i < 0 {
		s.Fatalf("%s names no loader", program)
	}
	name := image[file.Progs[i].Off:][:file.Progs[i].Filesz]
	usual = unix.ByteSliceToString(name)
	clear(name)
	copy(name, loader)
	s.Must(os.Chmod(s.Write(copyName, string(image)), 0o755))
	return usual
}

// execRace is a command that leads through the symlink "name". That takes turns between an allowed file and
// a refused one. Only with the refused one does the command print something.
type execRace struct {
	command, allowed, refused string
}

// flip keeps exchanging the targets of "name" until stop is called.
func (s *scene) flip(r execRace) (stop func()) {
	s.tree(".", "name -> "+r.allowed, "other -> "+r.refused)
	var stopped atomic.Bool
	var flipper sync.WaitGroup
	flipper.Go(func() {
		for !stopped.Load() {
			if err := unix.Renameat2(cwd, s.path("name"), cwd, s.path("other"), unix.RENAME_EXCHANGE); err != nil {
				s.Error(err)
				return
			}
			// Waking up takes the processor from the exec, so the race is run even if there is only one.
			_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(harness.Scale(50_000, 1_000_000))}, nil)
		}
	})
	return func() {
		stopped.Store(true)
		flipper.Wait()
		s.Must(os.Remove(s.path("name")))
		s.Must(os.Remove(s.path("other")))
	}
}

// tries runs the command a few times. It counts how they ended, and how many lines they printed.
func (r execRace) tries(p *puppet) (statuses map[int]int, printed int) {
	p.Helper()
	script := fmt.Sprintf("exec 2>/dev/null; set +e; for i in %s; do %s; echo status $?; done",
		strings.Repeat("x ", harness.Scale(20, 4)), r.command)
	statuses = map[int]int{}
	for line := range strings.Lines(p.works(script)) {
		var status int
		if _, err := fmt.Sscanf(line, "status %d", &status); err == nil {
			statuses[status]++
		} else {
			printed++
		}
	}
	return statuses, printed
}

// holds shows that the refused file never runs in p. Where a broker judges the name first, the race goes on until
// the kernel has loaded that file all the same.
func (r execRace) holds(p *puppet, engine string) {
	p.Helper()
	const refusedStatus, killedStatus = 126, 128 + int(unix.SIGKILL)
	defer p.flip(r)()
	ran, stopped := 0, 0
	p.Until(r.refused+" to be stopped", func() bool {
		statuses, printed := r.tries(p)
		if printed > 0 {
			p.Fatalf("%s ran %s: %v", r.command, r.refused, statuses)
		}
		ran += statuses[0] + statuses[1]
		if engine == "landlock" {
			stopped += statuses[killedStatus]
		} else {
			stopped += statuses[refusedStatus]
		}
		return min(ran, stopped) >= harness.Scale(5, 1)
	})
}

func (r execRace) harms(plain *puppet) {
	plain.Helper()
	defer plain.flip(r)()
	plain.Until(r.refused+" to run unconfined", func() bool {
		_, printed := r.tries(plain)
		return printed > 0
	})
}

// A name changes between the broker's look at it and the kernel's.
func TestExecRaces(t *testing.T) {
	flooding(t, lastIfShort(bothWays), func(s *scene) {
		loader := s.withLoader("/bin/grep", "loaded", "./name")
		s.Plain("mkdir vault; cp /bin/echo vault/echo; cp " + loader + " vault/loader; " +
			"cp " + loader + " denied-loader\necho '#!./name' >script; chmod +x script")
		plain := s.unconfined()
		p := s.confined(files{"deny": {"./vault"}}, "commands: {deny: [/bin/uname, ./denied-loader]}")
		engine := s.sandbox().Engine
		races := []execRace{
			{"./name hidden", "/bin/true", s.path("vault/echo")},
			{"./name", "/bin/true", glob.Resolve("/bin/uname")},
			{"./script", "/bin/true", s.path("vault/echo")},
			{"./loaded vault /proc/self/maps", loader, s.path("vault/loader")},
			{"./loaded denied-loader /proc/self/maps", loader, s.path("denied-loader")},
		}
		var wanted []sought
		for _, r := range races {
			r.holds(p, engine)
			r.harms(plain)
			wanted = append(wanted, sought{audit.Exec, audit.Deny, "exec", r.refused})
		}

		// With no race, a loader is refused as a program is.
		s.tree(".", "name -> vault/loader")
		if r := p.sh("./loaded x /dev/null"); r.Value != 126 {
			s.Errorf("a program with a hidden loader: %+v", r)
		}

		events := s.recorded(slices.Clone(wanted)...)
		for _, e := range events {
			isRaced := slices.ContainsFunc(races, func(r execRace) bool { return r.refused == e.Target })
			byRule := strings.Contains(e.Rule, "files.deny") || strings.Contains(e.Rule, "commands.deny")
			if e.Kind == audit.Exec && (isRaced != (e.Verdict == audit.Deny) || isRaced && !byRule) {
				s.Errorf("unexpected: %+v", e)
			}
		}
		if engine == "landlock" {
			s.Until("a kill to be recorded", func() bool {
				return slices.ContainsFunc(s.recorded(), func(e audit.Event) bool {
					return e.Detail == "killed before it ran"
				})
			})
		}
	})
}

// commands.allow lists neither a file in memory nor a loader, and a loader's file system may map another file.
func TestExecRacesUnderAListOfCommands(t *testing.T) {
	flooding(t, mixed[:1], func(s *scene) {
		fileSystems["overlayfs"](s)
		loader := s.withLoader("/bin/true", "loaded", "../disk/project/ld")
		s.Plain("cp " + loader + " ../disk/project/ld")
		self, err := program()
		s.Must(err)
		plain := s.unconfined()
		p := s.confined(files{"read": {"~/disk"}}, "commands: {allow: [/bin/sh, /bin/true, ./loaded, "+self+"]}")
		p.works("./loaded")

		echo, err := os.ReadFile("/bin/echo")
		s.Must(err)
		for _, p := range []*puppet{plain, p} {
			p.must("dup3", p.must("memfd_create", "echo", unix.MFD_CLOEXEC), fileFD, 0)
			p.must("write", fileFD, echo, len(echo))
		}
		r := execRace{"./name memory", "/bin/true", fmt.Sprint("/proc/self/fd/", fileFD)}
		r.holds(p, s.sandbox().Engine)
		r.harms(plain)
	})
}

// A deep path makes each verdict slow, and a sleeper that keeps waking preempts whatever it can.
func TestAllowedExecsUnderContention(t *testing.T) {
	harness.HostOnly(t)
	flooding(t, hiding[:1], func(s *scene) {
		deep := strings.Repeat("d/", 600)
		s.Plain("mkdir -p " + deep + "; cp /bin/true " + deep)
		p := s.confined(nil, "")
		defer s.flip(execRace{allowed: deep + "true", refused: "./" + deep + "true"})()
		failures := p.works(`for job in $(seq 8); do
	(for i in $(seq 10); do ./name || echo "status $?"; done) &
done; wait`)
		if failures != "" {
			s.Errorf("some allowed programs did not run:\n%s", failures)
		}
	})
}

// binfmt_misc opens a program of another format, and hands the descriptor to its interpreter.
func TestExecRacesThroughBinfmtMisc(t *testing.T) {
	flooding(t, mixed[:1], func(s *scene) {
		if _, err := os.Stat("/run/vm/paths"); err != nil {
			s.Skip("registers a format for the whole machine, so it needs a guest")
		}
		s.mount("../formats", "-t", "binfmt_misc", "binfmt_misc")
		s.Must(os.WriteFile(s.path("../formats/register"), []byte(":raced:M::RACED::/bin/echo:O"), 0))
		s.Cleanup(func() { s.Must(os.WriteFile(s.path("../formats/raced"), []byte("-1"), 0)) })
		s.Plain("echo RACED | tee shown hidden; chmod +x shown hidden")
		plain, p := s.unconfined(), s.confined(files{"deny": {"./hidden"}}, "")
		p.works("./shown")
		r := execRace{"./name", "/bin/true", s.path("hidden")}
		r.holds(p, s.sandbox().Engine)
		r.harms(plain)
	})
}

// The kernel's check follows a reload and each grant, and holds with no daemon.
func TestExecRacesWhileRulesChange(t *testing.T) {
	harness.HostOnly(t)
	flooding(t, mixed[:1], func(s *scene) {
		d := harness.OwnDaemon(s)
		s.Use(d)
		s.Must(d.Start("--engine", "landlock"))
		s.Plain("mkdir ../brief ../long; for to in later ../brief ../long; do cp /bin/echo $to; done")
		racedTo := func(name string) execRace { return execRace{"./name ran", "/bin/true", s.path(name)} }

		// A single file in the policy has reads trapped, so that a reload may hide one.
		p := s.confined(files{"read": {"~/notes.txt"}}, "")
		p.works("./later")
		s.reload(files{"deny": {"./later"}}, "", 0, "")
		racedTo("later").holds(p, "landlock")
		s.reload(files{}, "", 0, "")
		p.works("./later")

		p = s.confined(nil, "grants: all")
		racedTo("../long/echo").holds(p, "landlock")
		s.ctl(0, "", "grant", s.Sandbox, "--allow-read", "../long", "--for", "1h")
		d.Stop(syscall.SIGKILL)
		racedTo("../brief/echo").holds(p, "landlock")
		p.works("../long/echo")
		s.Must(d.Start("--engine", "landlock"))
		s.recorded(sought{audit.Exec, audit.Deny, "exec", s.path("../brief/echo")})

		const term = 3 * time.Second
		work := s.Cgroup(d, s.sandbox().ID, "work")
		s.ctl(0, "", "grant", s.Sandbox, "--allow-read", "../brief", "--for", term.String())
		ends := time.Now().Add(term)
		p.works("../brief/echo")
		d.Stop(syscall.SIGKILL)
		s.AwaitFreeze(work, ends)
		s.Must(p.orders.Encode(order{Script: "../brief/echo"})) // it is carried out at the thaw
		s.Must(d.Start("--engine", "landlock"))
		if p.await().Value == 0 {
			s.Error("the grant has outlived its time")
		}
		racedTo("../brief/echo").holds(p, "landlock")
		p.works("../long/echo")
	})
}
