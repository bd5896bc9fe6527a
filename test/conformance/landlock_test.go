//go:build e2e

package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
)

// What the landlock engine cannot do, the lsm engine must.
func TestWhereTheEnginesDiffer(t *testing.T) {
	each(t, allModes, func(s *scene) {
		s.tree(".", "../top/")
		plain, p := s.unconfined(), s.confined(files{"write": {"~/top", "~/late"}}, "")
		p.works("mkdir ../late; cp /bin/true ../late/")
		removeTop := call("unlinkat", cwd, "../top", unix.AT_REMOVEDIR)
		outsider := toRead(proc.Path(plain.own, "status"))
		if s.sandbox().Engine == "lsm" {
			p.works("../late/true")
			p.allows(removeTop)
			if !s.hasView() { // a view's /proc has no such folder
				p.allows(outsider)
			}
			return
		}
		p.refusals("../late/true")
		s.expect("removing the top of an allowed folder", p.do(removeTop).Errno, unix.EBUSY)
		plain.allows(removeTop)
		if s.hiding {
			p.refuses(plain, outsider)
		}
	})
}

func TestWhereTheEnginesAgree(t *testing.T) {
	each(t, allModes, func(s *scene) {
		s.tree(".", "a/dir/file", "../b/", "../held")
		plain, p := s.unconfined(), s.confined(files{"write": {"~/b"}, "protect": {"**/*.lock"}}, "")
		for _, row := range []struct {
			sys
			unix.Errno
		}{
			{call("openat2", cwd, "a", []int64{0, 0, 0}, 24), unix.ENOSYS},
			{call("landlock_create_ruleset", 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION), unix.EPERM},
		} {
			s.expect(row.String(), p.do(row.sys).Errno, row.Errno)
			plain.allows(row.sys)
		}
		s.expect("clone3", p.try("clone3", 0, 0), unix.ENOSYS)
		s.expect("clone3 unconfined", plain.try("clone3", 0, 0), unix.EINVAL)
		s.expect("a listener",
			p.try("seccomp", unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, 0), unix.EPERM)
		s.expect("a listener unconfined",
			plain.try("seccomp", unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, 0), unix.EFAULT)
		s.expect("a folder between different rules", p.do(rename("a/dir", "../b/dir")).Errno, unix.EXDEV)
		p.works("mv a/dir ../b/dir")

		// A file that is handed in may be opened again, with the access that it came with.
		inbox := p.serve(unix.SOCK_DGRAM, "inbox")
		plain.must("sendmsg", plain.socket(unix.SOCK_DGRAM),
			message("inbox", "x", unix.UnixRights(plain.must("openat", cwd, "../held", unix.O_WRONLY))), 0)
		held := intAt(p.do(call("recvmsg", inbox, message("", "?", unix.UnixRights(-1)), 0)).Args[1].Pointers[32].Data,
			unix.SizeofCmsghdr)
		s.expect("the same access", p.open(fmt.Sprint("/dev/fd/", held), unix.O_WRONLY|unix.O_CREAT), 0)
		s.expect("more access", p.open(fmt.Sprint("/dev/fd/", held), unix.O_RDWR), unix.EACCES)
		if s.sandbox().Engine == "landlock" { // the lsm engine is not told by which name a file was reached
			p.refuses(plain, toWrite("../held"))
		}

		// However many others the process has.
		const highFD = 300
		p.must("dup3", held, highFD, 0)
		p.must("close", held)
		s.expect("a high number", p.open(fmt.Sprint("/dev/fd/", highFD), unix.O_WRONLY|unix.O_CREAT), 0)
		p.must("close", highFD)
		p.refuses(plain, toWrite("../held"), toWrite("../last"))
		for _, e := range s.recorded(sought{audit.File, audit.Deny, "write", s.path("../last")}) {
			if e.Verdict == audit.Deny && strings.HasPrefix(e.Target, "/proc/") && !e.Quiet {
				s.Errorf("a refusal that was none: %+v", e)
			}
		}
	})
}

// broker finds the process of the last sandbox's.
func (p *puppet) broker() int {
	p.Helper()
	tree, err := cgroup.Find(harness.Rig.Daemon.State)
	p.Must(err)
	pids, err := tree.Sandbox(p.sandbox().ID).Child("broker").Processes()
	if err != nil || len(pids) != 1 {
		p.Fatalf("the broker's cgroup holds %v: %v", pids, err)
	}
	return pids[0]
}

func TestBroker(t *testing.T)       { each(t, mixed, testBroker) }
func TestBrokerOfRoot(t *testing.T) { eachAs(t, 0, bothWays, testBroker) }

// The broker is out of reach, and the sandbox does not outlive it.
func testBroker(s *scene) {
	p := s.confined(nil, "")
	broker := p.broker()
	reaches := []sys{
		call("ptrace", unix.PTRACE_SEIZE, broker, 0, 0), toRead(proc.Path(broker, "mem")),
		opening(proc.Path(broker, "mem"), unix.O_RDWR), opening(proc.Path(broker, "fd/4"), unix.O_WRONLY),
		opening(proc.Path(broker, "oom_score_adj"), unix.O_WRONLY),
		toRead(fmt.Sprintf("/proc/%d/task/%[1]d/environ", broker)),
	}
	if contained { // it has no number there
		s.expect("a signal", p.try("kill", broker, 0), unix.ESRCH)
		reaches = reaches[1:]
	} else {
		reaches = append(reaches, touches(p, broker)...)
		reaches = append(reaches, call("pidfd_getfd", p.must("pidfd_open", broker, 0), 3, 0))
	}
	for _, c := range reaches {
		refusals := []unix.Errno{unix.EPERM, unix.EACCES}
		if strings.Contains(c.String(), "/proc/") { // a view's has no such folder
			refusals = append(refusals, unix.ENOENT)
		}
		s.expect(c.String(), p.do(c).Errno, refusals...)
	}
	// The broker's own descriptors are not what the caller's numbers mean.
	for fd := range 20 {
		if p.try("fcntl", fd, unix.F_GETFD) == unix.EBADF {
			s.expect("a descriptor that only the broker has",
				p.open(fmt.Sprint("/proc/self/fd/", fd), unix.O_WRONLY), unix.ENOENT)
		}
	}
	s.Must(unix.Kill(broker, unix.SIGKILL))
	if status := s.Wait(p.cmd); status == 0 {
		s.Error("the sandbox ended as if nothing had happened")
	}
	s.Until("an event that says why", func() bool {
		return slices.ContainsFunc(s.recorded(), func(e audit.Event) bool {
			return e.Kind == audit.Lifecycle && strings.Contains(e.Reason, "broker")
		})
	})
}
