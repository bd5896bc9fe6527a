//go:build e2e

package conformance

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
)

// letInterrupt takes SA_RESTART from the puppet's handler for a signal.
func (p *puppet) letInterrupt(signal unix.Signal) {
	p.Helper()
	const saRestart = 0x10000000
	action := p.do(call("rt_sigaction", int(signal), 0, make([]byte, 32), 8)).Args[2].Data
	copy(action[8:], ints(intAt(action, 8)&^saRestart))
	p.must("rt_sigaction", int(signal), action, 0, 8)
}

// storm keeps sending the puppet a signal that interrupts calls.
func (p *puppet) storm(signal unix.Signal) (end func()) {
	p.Helper()
	p.letInterrupt(signal)
	return p.rain(signal)
}

// rain keeps sending a signal to each of the puppet's threads.
func (p *puppet) rain(signal unix.Signal) (end func()) {
	pause := unix.NsecToTimespec(int64(time.Duration(harness.Scale(100, 10_000)) * time.Microsecond))
	ended := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() {
		for {
			select {
			case <-ended:
				return
			default:
			}
			for _, thread := range p.threads() {
				_ = unix.Tgkill(p.pid, thread, signal) // it may have ended
				_ = unix.Nanosleep(&pause, nil)
			}
		}
	})
	end = sync.OnceFunc(func() {
		close(ended)
		sender.Wait()
	})
	p.Cleanup(end)
	return end
}

func (p *puppet) threads() []int {
	threads, _ := proc.Numbers(proc.Path(p.pid, "task")) // none, if it has ended
	return threads
}

// The handler is from before the attach, or from inside the sandbox.
func TestNoSignalFailsACall(t *testing.T) {
	flooding(t, allModes, func(s *scene) {
		s.tree(".", "file")
		const signal = unix.SIGALRM
		s.beforeAttach = func(p *puppet) { p.letInterrupt(signal) }
		p := s.confined(nil, "")
		if !s.attached {
			p.letInterrupt(signal)
		}
		pair := p.do(call("socketpair", unix.AF_UNIX, unix.SOCK_DGRAM, 0, ints(0, 0))).Args[3].Data
		udp := p.must("socket", unix.AF_INET, unix.SOCK_DGRAM, 0)
		l := loop{Threads: 1, Rounds: harness.Scale(500, 15), Use: []sys{
			call("mkdirat", cwd, "once", 0o700), call("renameat2", cwd, "once", cwd, "moved", 0),
			call("unlinkat", cwd, "moved", unix.AT_REMOVEDIR), opening("file", unix.O_RDONLY),
			opening("file", unix.O_RDWR), call("umask", 0o22), call("kill", p.own, 0),
			// to AF_UNSPEC, which only disconnects
			call("setpriority", unix.PRIO_PROCESS, p.own, 19), call("connect", udp, make([]byte, 16), 16),
			call("sendmsg", intAt(pair, 0), message("", "x", nil), 0),
			call("recvfrom", intAt(pair, 4), "?", 1, unix.MSG_DONTWAIT, 0, 0),
		}}
		p.rain(signal)
		for i, got := range p.ask(order{Loop: &l}).Tallies {
			if got.Errnos[0] != l.Rounds {
				s.Errorf("%v: %v", l.Use[i], got.Errnos)
			}
		}
	})
}

// A child of fork has its parent's handlers, and Python's own for SIGINT can be replaced.
func TestInheritedAndReplacedHandlers(t *testing.T) {
	const script = `
import ctypes, os, signal, sys, time
libc = ctypes.CDLL(None, use_errno=True)
signal.signal(signal.%[1]s, lambda *_: None)
child = os.fork()
if child == 0:
    for _ in range(%[2]d):
        if libc.mkdir(b"d", 0o755) or libc.rmdir(b"d"): sys.exit(os.strerror(ctypes.get_errno()))
    os._exit(0)
while (ended := os.waitpid(child, os.WNOHANG))[0] == 0:
    os.kill(child, signal.%[1]s)
    time.sleep(%[3]d / 1e6)
sys.exit(os.waitstatus_to_exitcode(ended[1]))
`
	flooding(t, bothWays, func(s *scene) {
		p := s.confined(nil, "")
		for _, signal := range []string{"SIGINT", "SIGALRM"} {
			p.works(harness.Python(fmt.Sprintf(script, signal, harness.Scale(1000, 30), harness.Scale(50, 5000))))
		}
	})
}

// SIGCHLD is ignored here, and must end no call early although a handler for another signal would.
func TestIgnoredSignalsStayUnseen(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("this architecture does not tell a tracer the arguments of a call that has returned")
	}
	const script = `
import ctypes, os, select, signal, subprocess, time
libc = ctypes.CDLL(None, use_errno=True)
signal.signal(signal.SIGUSR1, lambda *_: None)
def later(script, **pipes):
    subprocess.Popen(["sleep", "0.2"])
    return subprocess.Popen(["sh", "-c", "sleep 0.6; " + script], **pipes)
reader = later("wc -c", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
print(libc.write(reader.stdin.fileno(), bytes(1 << 20), 1 << 20), reader.communicate()[0].decode().strip())
reader = later("true", stdin=subprocess.PIPE)  # it leaves, and SIGPIPE is ignored too
print(0 < libc.write(reader.stdin.fileno(), bytes(1 << 20), 1 << 20) < 1 << 20)
writer = later("echo", stdout=subprocess.PIPE)
poller = select.epoll()
poller.register(writer.stdout, select.EPOLLIN)
print(libc.epoll_wait(poller.fileno(), ctypes.create_string_buffer(64), 1, -1))
`
	each(t, bothWays, func(s *scene) {
		for _, p := range []*puppet{s.unconfined(), s.confined(nil, "")} {
			if got := p.works(harness.Python(script)); got != "1048576 1048576\nTrue\n1\n" {
				s.Errorf("got:\n%s", got)
			}
		}
	})
}

// The process has a handler that interrupts calls, so the broker may be tracing it already.
func TestDebuggersCanAttach(t *testing.T) {
	const script = `
import ctypes, os, signal, time
libc = ctypes.CDLL(None, use_errno=True)
TRACEME, ATTACH, DETACH, SEIZE = 0, 16, 17, 0x4206
signal.signal(signal.SIGUSR1, lambda *_: None)
for request in (TRACEME, ATTACH, SEIZE) * %d:
    child = os.fork()
    if child == 0:
        if request == TRACEME and libc.ptrace(TRACEME, 0, None, None): os._exit(1)
        os.kill(os.getpid(), signal.SIGUSR1) if request == TRACEME else time.sleep(600)
        os._exit(2)
    if request != TRACEME:
        assert libc.ptrace(request, child, None, None) == 0, os.strerror(ctypes.get_errno())
    if request == SEIZE: os.kill(child, signal.SIGUSR1)
    print(signal.Signals(os.WSTOPSIG(os.waitpid(child, 0)[1])).name)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
`
	each(t, bothWays, func(s *scene) {
		for _, p := range []*puppet{s.unconfined(), s.confined(nil, "")} {
			rounds := harness.Scale(40, 2)
			got := p.works(harness.Python(fmt.Sprintf(script, rounds)))
			if got != strings.Repeat("SIGUSR1\nSIGSTOP\nSIGUSR1\n", rounds) {
				s.Errorf("the stops were %q", got)
			}
		}
	})
}

func TestJobControlWithHandlers(t *testing.T) {
	const script = `
import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: None)
reader, writer = os.pipe()
child = os.fork()
while child == 0:
    os.write(writer, b".")
    time.sleep(0.01)
os.setpgid(child, child)
os.read(reader, 1)
for stop in signal.SIGTSTP, signal.SIGSTOP:
    os.kill(child, stop)
    assert os.WSTOPSIG(os.waitpid(child, os.WUNTRACED)[1]) == stop
    os.write(writer, b"[")
    time.sleep(0.1)
    os.write(writer, b"]")
    assert os.read(reader, 1 << 16).endswith(b"[]"), "it ran while it was stopped"
    os.kill(child, signal.SIGCONT)
    assert os.WIFCONTINUED(os.waitpid(child, os.WCONTINUED)[1])
    os.read(reader, 1)
os.kill(child, signal.SIGTERM)
assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGTERM
`
	each(t, bothWays, func(s *scene) {
		s.unconfined().works(harness.Python(script))
		s.confined(nil, "").works(harness.Python(script))
	})
}
