//go:build e2e

package conformance

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/proc"
)

// queued is a siginfo_t from sigqueue.
func queued(signal unix.Signal) []byte { return append(ints(int(signal), 0, -1), make([]byte, 116)...) }

// touches are the ways to act on another process, which is harmed by none of them.
func touches(p *puppet, pid int) []sys {
	const signal, bestEffort = int(unix.SIGWINCH), 2<<13 | 7
	var cpus [128]byte
	cpu := p.do(call("sched_getaffinity", 0, len(cpus), cpus[:])).Args[2]
	return []sys{
		call("kill", pid, signal), call("kill", pid|1<<40, signal), call("tkill", pid, signal),
		call("tgkill", pid, pid, signal), call("tgkill", pid, pid, int(unix.SIGURG)),
		call("rt_sigqueueinfo", pid, signal, queued(unix.SIGWINCH)),
		call("rt_tgsigqueueinfo", pid, pid, signal, queued(unix.SIGWINCH)),
		call("pidfd_send_signal", p.must("pidfd_open", pid, 0), signal, 0, 0),
		call("prlimit64", pid, unix.RLIMIT_CORE, []int64{0, 0}, 0),
		call("sched_setaffinity", pid, len(cpus), cpu), call("sched_setscheduler", pid, 0, ints(0)),
		call("sched_setparam", pid, ints(0)), call("setpriority", unix.PRIO_PROCESS, pid, 19),
		call("sched_setattr", pid, append(ints(48, 0, 0, 0, 19), make([]byte, 28)...), 0),
		call("ioprio_set", 1, pid, bestEffort),
	}
}

// background starts a child of the puppet's that lives as long as the test, and returns the puppets' number for it.
func (p *puppet) background() (number int) {
	p.Helper()
	_, err := fmt.Sscan(p.works("setsid sleep 600 >/dev/null 2>&1 & echo $!"), &number)
	p.Must(err)
	pid := p.outside(number)
	pidfd, err := unix.PidfdOpen(pid, 0)
	p.Must(err)
	p.Cleanup(func() {
		_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) // it may be gone
		unix.Close(pidfd)
	})
	p.Until("sleep to start", func() bool {
		name, _ := os.ReadFile(proc.Path(pid, "comm"))
		return string(name) == "sleep\n"
	})
	return number
}

func gone(pid int) bool {
	status, err := proc.ReadStatus(pid)
	return err != nil || strings.HasPrefix(status.Text("State"), "Z")
}

// owners are the ways to make a process the one that gets a socket's signals.
var owners = map[string]func(fd, pid int) sys{
	"F_SETOWN":    func(fd, pid int) sys { return call("fcntl", fd, unix.F_SETOWN, pid) },
	"F_SETOWN_EX": func(fd, pid int) sys { return call("fcntl", fd, unix.F_SETOWN_EX, ints(1, pid)) },
	"FIOSETOWN":   func(fd, pid int) sys { return call("ioctl", fd, 0x8901, ints(pid)) },
	"SIOCSPGRP":   func(fd, pid int) sys { return call("ioctl", fd, unix.SIOCSPGRP, ints(pid)) },
}

// groupOwners choose the group that a process leads.
var groupOwners = map[string]func(fd, pid int) sys{
	"F_SETOWN":    func(fd, pid int) sys { return call("fcntl", fd, unix.F_SETOWN, -pid) },
	"F_SETOWN_EX": func(fd, pid int) sys { return call("fcntl", fd, unix.F_SETOWN_EX, ints(2, pid)) },
}

// stopThrough tries to have a socket send SIGSTOP to a process, and reports whether that was sent.
func (p *puppet) stopThrough(own func(fd, pid int) sys, pid int) bool {
	pair := p.do(call("socketpair", unix.AF_UNIX, unix.SOCK_STREAM, 0, ints(0, 0))).Args[3].Data
	p.must("fcntl", intAt(pair, 0), unix.F_SETSIG, int(unix.SIGSTOP))
	p.do(own(intAt(pair, 0), pid)) // an engine may refuse this, or the signal
	p.must("fcntl", intAt(pair, 0), unix.F_SETFL, unix.O_ASYNC)
	p.must("write", intAt(pair, 4), "x", 1)
	p.must("fcntl", intAt(pair, 0), unix.F_SETFL, 0)
	return p.wasStopped(p.outside(pid))
}

// wasStopped reports whether a sleeping process has been sent SIGSTOP, and lets it go on.
func (p *puppet) wasStopped(pid int) bool {
	// The signal is pending by now, or has been taken. It is neither only while the process runs.
	var stopped bool
	p.Until("the process to settle", func() bool {
		status, err := proc.ReadStatus(pid)
		p.Must(err)
		state := status.Text("State")
		stopped = strings.HasPrefix(state, "T")
		return stopped || strings.HasPrefix(state, "S")
	})
	p.Must(unix.Kill(pid, unix.SIGCONT))
	return stopped
}

func TestOtherProcesses(t *testing.T) {
	each(t, allModes, func(s *scene) {
		plain, p := s.unconfined(), s.confined(nil, "")
		outsider, insider := plain.background(), p.background()
		for _, c := range append(touches(p, outsider), call("kill", -outsider, int(unix.SIGWINCH))) {
			s.expect(fmt.Sprint(c, " outside"), p.do(c).Errno, unix.EPERM, unix.EACCES)
		}
		for from, pid := range map[*puppet]int{plain: outsider, p: insider} {
			for _, c := range append(touches(from, pid), call("kill", -pid, int(unix.SIGWINCH))) {
				s.expect(c.String(), from.do(c).Errno, 0)
			}
		}
		for name, own := range owners {
			if p.stopThrough(own, outsider) || !plain.stopThrough(own, outsider) || !p.stopThrough(own, insider) {
				s.Errorf("%s must reach insiders, and outsiders only when unconfined", name)
			}
		}
		// A group may hold outsiders. An engine refuses it as an owner, or keeps the signal from those.
		for name, own := range groupOwners {
			if p.stopThrough(own, outsider) || !plain.stopThrough(own, outsider) {
				s.Errorf("%s must reach an outsider's group only when unconfined", name)
			}
		}
		for _, c := range []sys{
			call("setpriority", unix.PRIO_PGRP, outsider, 19), call("ioprio_set", 2, outsider, 2<<13|7),
		} {
			s.expect(fmt.Sprint(c, " for a group outside"), p.do(c).Errno, unix.EPERM)
			plain.allows(c)
		}
		refusals := []unix.Errno{unix.EACCES}
		if s.hasView() { // its /proc hides them
			refusals = append(refusals, unix.ENOENT)
		}
		for _, entry := range []string{"environ", "maps", "cwd/.", "root/etc/passwd"} {
			s.expect("an outsider's "+entry, p.open(proc.Path(outsider, entry), unix.O_RDONLY), refusals...)
			s.expect(entry+" unconfined", plain.open(proc.Path(outsider, entry), unix.O_RDONLY), 0)
		}
		for entry, flags := range map[string]int{
			"fd/1": unix.O_WRONLY, "oom_score_adj": unix.O_WRONLY, "cwd/new": unix.O_CREAT,
		} {
			s.expect("an outsider's "+entry, p.open(proc.Path(outsider, entry), flags), refusals...)
			s.expect(entry+" unconfined", plain.open(proc.Path(outsider, entry), flags), 0)
		}
		for _, c := range []sys{
			call("ptrace", unix.PTRACE_SEIZE, outsider, 0, 0),
			call("pidfd_getfd", p.must("pidfd_open", outsider, 0), 0, 0),
		} {
			s.expect(c.String(), p.do(c).Errno, unix.EPERM, unix.EACCES)
		}
		// Yama alone may refuse those as well.
		if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); len(scope) == 0 || scope[0] == '0' {
			plain.must("pidfd_getfd", plain.must("pidfd_open", outsider, 0), 0, 0)
		}
		insiderPID, outsiderPID := s.outside(insider), s.outside(outsider)
		p.must("kill", insider, int(unix.SIGTERM))
		s.Until("the insider to end", func() bool { return gone(insiderPID) })
		denied := func(op string) sought { return sought{audit.Process, audit.Deny, op, fmt.Sprint(outsiderPID, " *")} }
		s.recorded(denied("signal"), denied("limit"), denied("schedule"))
		if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); len(scope) == 0 || scope[0] == '0' {
			s.recorded(denied("trace"))
		}
	})
}

// With O_ASYNC a terminal signals its foreground group, whoever is in it. An engine refuses the flag, or keeps the
// signal from outsiders.
func TestATerminalSignalsNoOutsider(t *testing.T) {
	each(t, mixed, func(s *scene) {
		const setAsync = 0x5452 // FIOASYNC
		plain := s.unconfined()
		master, name := plain.newTerminal()
		p := s.confined(files{"write": {name}}, "")
		terminal, err := os.OpenFile(name, os.O_RDWR|unix.O_NOCTTY, 0)
		s.Must(err)
		defer terminal.Close()
		outsider := s.Command("sleep", "600")
		outsider.Stdin = terminal
		outsider.SysProcAttr.Setpgid = false
		outsider.SysProcAttr.Setsid = true
		outsider.SysProcAttr.Setctty = true
		s.Start(outsider)

		stops := func(q *puppet, turnOn func(fd int) sys) bool {
			fd := q.must("openat", cwd, name, unix.O_RDONLY|unix.O_NOCTTY)
			defer q.must("close", fd)
			q.must("fcntl", fd, unix.F_SETSIG, int(unix.SIGSTOP))
			s.expect("O_ASYNC", q.do(turnOn(fd)).Errno, 0, unix.EPERM)
			plain.must("write", master, "\n", 1)
			q.read(fd)
			q.must("ioctl", fd, unix.TCFLSH, unix.TCIFLUSH) // it waits until the terminal has done with the input
			return q.wasStopped(outsider.Process.Pid)
		}
		for way, turnOn := range map[string]func(fd int) sys{
			"F_SETFL":  func(fd int) sys { return call("fcntl", fd, unix.F_SETFL, unix.O_ASYNC) },
			"FIOASYNC": func(fd int) sys { return call("ioctl", fd, setAsync, ints(1)) },
		} {
			if stops(p, turnOn) || !stops(plain, turnOn) {
				s.Errorf("%s must reach the outsider only when unconfined", way)
			}
		}
		s.recorded(sought{audit.Process, audit.Deny, "signal", "*"})
	})
}
