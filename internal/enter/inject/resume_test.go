package inject

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
)

// compile builds one of the programs in testdata.
func compile(t *testing.T, name string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), name)
	build := exec.Command("cc", "-Wall", "-Werror", "-O2", "-static", "-pthread", "-o", program, "testdata/"+name+".c")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return program
}

// subject is a program that runs until it gets SIGUSR1.
type subject struct {
	*testing.T
	cmd   *exec.Cmd
	pid   int
	lines *bufio.Scanner
}

func startSubject(t *testing.T, program, argument string) subject {
	t.Helper()
	cmd := exec.Command(program, argument)
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	watchdog := time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = cmd.Process.Kill() // unless it has ended
		_ = cmd.Wait()
	})
	return subject{t, cmd, cmd.Process.Pid, bufio.NewScanner(out)}
}

func (s subject) line() string {
	s.lines.Scan()
	return s.lines.Text()
}

// blockedCall waits until the program sleeps in a call, and returns its number.
func (s subject) blockedCall() int {
	s.Helper()
	for {
		status, _ := proc.ReadStatus(s.pid)
		if status.Dead() {
			s.Fatal("the wait has ended")
		}
		line, _ := os.ReadFile(proc.Path(s.pid, "syscall"))
		word, _, _ := strings.Cut(string(line), " ")
		number, err := strconv.Atoi(word)
		if err == nil && strings.HasPrefix(status.Text("State"), "S") {
			return number
		}
		time.Sleep(time.Millisecond)
	}
}

// borrow makes calls in the program as an attach does, and runs meanwhile before it lets go.
func (s subject) borrow(meanwhile func()) {
	s.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	tree, err := Stop(s.pid, func(int) error { return nil })
	defer tree.Release()
	if err != nil {
		s.Fatal(err)
	}
	for range 2 {
		var parent uint64
		err := tree.Processes[0].Threads[0].Borrow(func(c *Caller) { parent = c.Call("getppid", unix.SYS_GETPPID) })
		if err != nil || parent != uint64(os.Getpid()) {
			s.Fatalf("the call returned %d, %v", parent, err)
		}
	}
	meanwhile()
}

func (s subject) signal() {
	s.Helper()
	if err := s.cmd.Process.Signal(unix.SIGUSR1); err != nil {
		s.Fatal(err)
	}
}

// finish returns the program's last line. It must exit with 0.
func (s subject) finish() string {
	s.Helper()
	last := s.line()
	if err := s.cmd.Wait(); err != nil {
		s.Fatal(err)
	}
	return last
}

func TestWaitsGoOn(t *testing.T) {
	const held = 300 * time.Millisecond
	program := compile(t, "waits")
	for call, want := range map[string]struct {
		// number is that of the call that goes on. restart_syscall keeps the first one's deadline.
		number int
		passed time.Duration
	}{
		"nanosleep": {unix.SYS_RESTART_SYSCALL, 2 * held},
		"futex":     {unix.SYS_RESTART_SYSCALL, 0},
		"ppoll":     {unix.SYS_PPOLL, held},
		"epoll":     {unix.SYS_EPOLL_PWAIT, 0},
	} {
		t.Run(call, func(t *testing.T) {
			s := startSubject(t, program, call)
			s.line()
			s.blockedCall()
			time.Sleep(held)
			s.borrow(func() { time.Sleep(held) })
			if got := s.blockedCall(); got != want.number {
				t.Errorf("it goes on in call %d, want %d", got, want.number)
			}
			s.signal()
			passed, err := time.ParseDuration(s.finish() + "ms")
			if err != nil || passed < want.passed-time.Millisecond {
				t.Errorf("%v of the wait had passed (%v), want at least %v", passed, err, want.passed)
			}
		})
		t.Run(call+" with a signal meanwhile", func(t *testing.T) {
			s := startSubject(t, program, call)
			s.line()
			s.blockedCall()
			s.borrow(s.signal)
			s.finish()
		})
	}
}
