//go:build e2e

package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// newTerminal has the puppet make a terminal, and keep its master from its children.
func (p *puppet) newTerminal() (master int, name string) {
	p.Helper()
	master = p.must("openat", cwd, "/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	p.must("ioctl", master, unix.TIOCSPTLCK, ints(0))
	return master, fmt.Sprint("/dev/pts/", intAt(p.do(call("ioctl", master, unix.TIOCGPTN, ints(0))).Args[2].Data, 0))
}

// usersTerminal returns a terminal of the user's outside any sandbox, open with these flags.
func (s *scene) usersTerminal(flags int) *os.File {
	s.Helper()
	_, name := s.unconfined().newTerminal()
	terminal, err := os.OpenFile(name, flags|unix.O_NOCTTY, 0)
	s.Must(err)
	s.Cleanup(func() { terminal.Close() })
	return terminal
}

func terminalUses(name string) []sys {
	return []sys{
		opening(name, unix.O_RDONLY|unix.O_NOCTTY), opening(name, unix.O_WRONLY|unix.O_NOCTTY),
		opening(name, unix.O_RDWR|unix.O_NOCTTY), call("fchmodat", cwd, name, 0o600),
	}
}

// usesTerminal leaves no descriptor open, which would keep the terminal the sandbox's.
func (p *puppet) usesTerminal(name string) {
	p.Helper()
	for _, use := range terminalUses(name) {
		r := p.do(use)
		p.expect(use.String(), r.Errno, 0)
		if use.Opens && r.Errno == 0 {
			p.must("close", r.Value)
		}
	}
}

func (p *puppet) isKeptFrom(uses ...sys) {
	p.Helper()
	for _, use := range uses {
		p.expect(use.String(), p.do(use).Errno, unix.EPERM, unix.EACCES)
	}
}

func TestOthersTerminalsAreClosed(t *testing.T) {
	for _, uid := range []int{rig.UID, 0} {
		t.Run(fmt.Sprint(uid), func(t *testing.T) {
			eachAs(t, uid, allModes, func(s *scene) {
				plain, p := s.unconfined(), s.confined(files{"read": {"/dev"}}, "")
				_, name := plain.newTerminal()
				plain.usesTerminal(name)
				p.isKeptFrom(terminalUses(name)...)
				handle := p.must("openat", cwd, name, unix.O_PATH)
				p.isKeptFrom(terminalUses(fmt.Sprint("/proc/self/fd/", handle))...)

				var refusals []audit.Event
				s.Until("a refusal of each kind", func() bool {
					refusals = s.Events(audit.File, audit.Deny, name)
					return slices.ContainsFunc(refusals, func(e audit.Event) bool { return e.Action == audit.Mode })
				})
				s.recorded(sought{audit.File, audit.Deny, "read", name}, sought{audit.File, audit.Deny, "write", name})
				for _, e := range refusals {
					if e.Cause != policy.CauseOthersTerminal || e.Process.PID != p.pid {
						s.Errorf("got %+v", e)
					}
				}
			})
		})
	}
}

func TestTerminalsThatASandboxMakesAreItsOwn(t *testing.T) {
	each(t, allModes, func(s *scene) {
		p := s.confined(nil, "")
		master, name := p.newTerminal()
		p.usesTerminal(name)
		// The child has no descriptor of it, and gets it as its controlling terminal by opening it.
		p.works("stty -F " + name + " raw; setsid -w sh -c ': <>" + name + "; printf mine >/dev/tty'")
		if got := p.read(master); got != "mine" {
			s.Errorf("the terminal shows %q", got)
		}
		p.must("ioctl", master, unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		p.works(harness.Python("import pty, sys; sys.exit(pty.spawn(['sh', '-c', ': <$(tty)']))"))
		p.works(`script -qec 'stty -F /dev/stdin && : <$(tty) >$(tty)' /dev/null`)
		if denials := s.Events(audit.File, audit.Deny, "/dev/pts/"); len(denials) > 0 {
			s.Errorf("got %+v", denials)
		}
	})
}

// It does not run beside other tests, which would take the number.
func TestATerminalsNumberDoesNotStayTheSandboxs(t *testing.T) {
	inModes(t, rig.UID, bothWays[:1], func(s *scene) {
		plain, p := s.unconfined(), s.confined(nil, "")
		var name string
		s.Until("a number is given out again", func() bool {
			var master int
			master, name = p.newTerminal()
			p.usesTerminal(name)
			p.must("openat", cwd, name, unix.O_PATH)
			p.must("close", master)
			next, nextName := plain.newTerminal()
			if nextName != name {
				plain.must("close", next)
			}
			return nextName == name
		})
		p.isKeptFrom(terminalUses(name)...)
	})
}

func TestARacedNameOpensNoOtherTerminal(t *testing.T) {
	flooding(t, mixed, func(s *scene) {
		p := s.confined(nil, "")
		others := s.usersTerminal(unix.O_RDWR).Name()
		_, own := p.newTerminal()
		var stat unix.Stat_t
		s.Must(unix.Stat(others, &stat))
		padded := func(name string) []byte { return []byte(name + strings.Repeat("\x00", 32-len(name))) }
		name := arg{Data: padded(own), Other: padded(others)}
		use := call("openat", cwd, name, unix.O_RDWR|unix.O_NOCTTY)
		tally := p.ask(order{Loop: &loop{Use: []sys{use}, Threads: 2, Rounds: harness.Scale(2000, 200)}}).Tallies[0]
		if tally.Inodes[stat.Ino] > 0 {
			s.Errorf("it was opened: %+v", tally)
		}
	})
}

func TestEachCommandBringsItsTerminal(t *testing.T) {
	each(t, bothWays[:1], func(s *scene) {
		p := s.confined(nil, "")
		s.Within = s.amongPuppets
		for _, way := range [][]string{{"run", "--"}, {"exec", s.Sandbox, "--"}} {
			with := func(terminal *os.File, script string) *exec.Cmd {
				cmd := s.Ctl(slices.Concat(way, []string{"sh", "-ec", "t=" + terminal.Name() + "; " + script})...)
				cmd.Stdin = terminal
				return cmd
			}
			terminal := s.usersTerminal(unix.O_RDWR)
			s.OK(with(terminal, ": <$t >$t; chmod 600 $t"))
			controlled := with(terminal, "exec </dev/null; : <$t >$t; : </dev/tty >/dev/tty")
			controlled.SysProcAttr.Setctty = true
			s.OK(controlled)
			s.OK(with(s.usersTerminal(unix.O_WRONLY), ": >$t; if (: <$t); then exit 1; fi"))
			p.isKeptFrom(terminalUses(terminal.Name())...)
		}
	})
}

func TestAnAllowanceThatNamesATerminalOpensIt(t *testing.T) {
	each(t, mixed, func(s *scene) {
		plain := s.unconfined()
		_, readable := plain.newTerminal()
		_, granted := plain.newTerminal()
		p := s.confined(files{"read": {readable}}, "")
		p.must("openat", cwd, readable, unix.O_RDONLY|unix.O_NOCTTY)
		p.isKeptFrom(terminalUses(readable)[1:]...)
		p.isKeptFrom(terminalUses(granted)...)
		s.OK(s.Ctl("grant", s.Sandbox, "--allow-write", granted))
		p.usesTerminal(granted)
		s.OK(s.Ctl("reload", s.Sandbox, "--policy", s.flags[slices.Index(s.flags, "--policy")+1]))
		p.isKeptFrom(terminalUses(granted)...)
		s.confined(files{"write": {"/dev/pts"}}, "").usesTerminal(granted)
	})
}

func TestAuditOnlyReportsOthersTerminals(t *testing.T) {
	each(t, bothWays[:1], func(s *scene) {
		name := s.usersTerminal(unix.O_RDWR).Name()
		s.OK(s.Confined("", ": <"+name+" >"+name, "--audit-only"))
		s.recorded(sought{audit.File, audit.WouldDeny, "read", name},
			sought{audit.File, audit.WouldDeny, "write", name})
	})
}
