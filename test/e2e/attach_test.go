//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
)

// Each of these has the key tried by a thread or a process that is older than the attach.
const (
	attachShellTarget = `echo ready; cat | (while read -r _; ` +
		`do { true <~/.ssh/id_ed25519 && echo read; } 2>/dev/null || echo refused; done)`

	attachPythonTarget = `
import os, sys, threading
def answer():
    print("ready", flush=True)
    for _ in sys.stdin:
        try:
            open(os.environ["HOME"] + "/.ssh/id_ed25519").close()
            print("read", flush=True)
        except PermissionError:
            print("refused", flush=True)
if os.fork() == 0:
    threading.Thread(target=answer).start()
else:
    sys.exit(os.wait()[1] != 0)`

	attachNodeTarget = `
const child = require("child_process").spawn("cat");
process.stdin.pipe(child.stdin);
child.stdout.on("data", () => require("fs").readFile(process.env.HOME + "/.ssh/id_ed25519",
  e => console.log(e?.code == "EACCES" ? "refused" : "read")));
console.log("ready");`
)

func attachNode(c *harness.Case, code string) *exec.Cmd {
	cmd := c.Command("node", "-e", code)
	cmd.Env = append(cmd.Env, "UV_USE_IO_URING=0")
	return cmd
}

func TestAttachToRuntimes(t *testing.T) {
	for name, command := range map[string]func(*harness.Case) *exec.Cmd{
		"shell":  func(c *harness.Case) *exec.Cmd { return c.Command("sh", "-c", attachShellTarget) },
		"python": func(c *harness.Case) *exec.Cmd { return c.Command("python3", "-c", attachPythonTarget) },
		"node":   func(c *harness.Case) *exec.Cmd { return attachNode(c, attachNodeTarget) },
		"go":     func(c *harness.Case) *exec.Cmd { return attachCommand(c, "threads") },
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t)
			p := attachReady(c, command(c))
			p.ask("", "read")
			attachOK(c, p.pid, "")
			attachAllConfined(c, p.pid)
			p.ask("", "refused")
			c.Denied(audit.File, "id_ed25519")
			p.finish()
			controlAwaitEnd(c)
		})
	}
}

func TestAttachWhileTheTreeChanges(t *testing.T) {
	for _, mode := range []string{"threads", "forks"} {
		t.Run(mode, func(t *testing.T) {
			c := harness.New(t)
			for range harness.Scale(15, 1) {
				p := attachReady(c, attachCommand(c, mode))
				attachOK(c, p.pid, "", "--allow-read", harness.Rig.Bin)
				p.ask("", "refused")
				attachAllConfined(c, p.pid)
				p.finish()
			}
		})
	}
	t.Run("children that stay", func(t *testing.T) {
		c := harness.New(t)
		for range harness.Scale(5, 1) {
			p := attachReady(c,
				c.Command("sh", "-c", `echo ready; for i in $(seq 40); do (sleep 600 & sleep 0.01; `+
					`wait) & sleep 0.002; done; echo done; wait`))
			attachOK(c, p.pid, "")
			p.expect("done")
			attachAllConfined(c, p.pid)
			c.OK(c.Ctl("kill", c.Sandbox))
		}
	})
}

func TestAttachHarmsNoBusyTarget(t *testing.T) {
	harness.HostOnly(t)
	for lane := range 2 {
		t.Run(strconv.Itoa(lane), func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			for range harness.Scale(250, 3) {
				p := attachReady(c, attachCommand(c, "busy"))
				attachOK(c, p.pid, "")
				p.ask("", "refused")
				p.finish()
			}
		})
	}
}

// attachAwaitBlocked waits until each thread sleeps in a call.
func attachAwaitBlocked(c *harness.Case, threads []int) {
	c.Helper()
	for _, tid := range threads {
		c.Until("a thread to block", func() bool {
			call, _ := os.ReadFile(proc.Path(tid, "syscall"))
			return strings.HasPrefix(attachStatus(tid).Text("State"), "S") &&
				!strings.HasPrefix(string(call), fmt.Sprint(unix.SYS_FUTEX, " "))
		})
	}
}

func TestAttachLeavesBlockedCallsAlone(t *testing.T) {
	for _, outcome := range []string{"confined", "refused"} {
		t.Run(outcome, func(t *testing.T) {
			c := harness.New(t)
			p := attachStart(c, attachCommand(c, "blocked"))
			var threads []int
			for range 3 {
				tid, err := strconv.Atoi(p.line())
				c.Must(err)
				threads = append(threads, tid)
			}
			attachAwaitBlocked(c, threads)
			if outcome == "refused" { // once the threads are stopped, when there is no descriptor to spare
				c.OK(c.Command("prlimit", "--nofile=1", "--pid", strconv.Itoa(p.pid)))
				wantFailure(c, c.Attach(p.pid, ""), 1, "Nothing was changed")
			} else {
				attachOK(c, p.pid, "")
			}
			attachAwaitBlocked(c, threads)
			p.ask("data", "read data <nil>")
			p.ask("more", "epoll 42 <nil>")
		})
	}
}

// attachHeld starts an attach that cannot finish until the target is sent a byte. It returns the
// agentctl, and the process that does the attaching.
func attachHeld(c *harness.Case) (p *attachPeer, ctl *exec.Cmd, tracer int) {
	c.Helper()
	p = attachStart(c, attachCommand(c, "vfork"))
	p.expect("waiting")
	ctl = c.Ctl(append([]string{"attach", strconv.Itoa(p.pid)}, c.Flags("")...)...)
	c.Start(ctl)
	c.Until("the attach to begin", func() bool {
		tracer = attachStatus(p.pid).Int("TracerPid")
		return tracer != 0
	})
	return p, ctl, tracer
}

func TestAttachDuringVfork(t *testing.T) {
	c := harness.New(t)
	p, ctl, _ := attachHeld(c)
	p.ask("", "ready")
	if status := c.Wait(ctl); status != 0 {
		t.Fatalf("attach exited %d", status)
	}
	attachAllConfined(c, p.pid)
	p.ask("", "refused")
}

func TestAttachingProcessKilledBeforeAnyChange(t *testing.T) {
	c := harness.New(t)
	p, ctl, tracer := attachHeld(c)
	c.Must(syscall.Kill(tracer, syscall.SIGKILL))
	if status := c.Wait(ctl); status != 1 {
		t.Fatalf("attach exited %d", status)
	}
	p.ask("", "ready")
	p.ask("", "read")
	p.finish()
}

func TestAttachLeavesAStoppedJobStopped(t *testing.T) {
	c := harness.New(t)
	p := attachReady(c, attachCommand(c, "busy"))
	stopped := func() bool {
		for _, tid := range attachTasks(p.pid) {
			if !strings.HasPrefix(attachStatus(tid).Text("State"), "T") {
				return false
			}
		}
		return true
	}
	c.Must(p.Process.Signal(syscall.SIGSTOP))
	c.Until("the job to stop", stopped)
	attachOK(c, p.pid, "")
	c.Until("the job to be stopped still", stopped)
	c.Must(p.Process.Signal(syscall.SIGCONT))
	p.ask("", "refused")
	p.finish()
}

func TestAttachOwnShellOnATerminal(t *testing.T) {
	c := harness.New(t)
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	c.Must(err)
	screen := os.NewFile(uintptr(master), "ptmx")
	defer screen.Close()
	c.Must(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(master, unix.TIOCGPTN)
	c.Must(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	c.Must(err)
	defer terminal.Close()
	c.Must(terminal.Chown(c.UID, c.UID))
	cmd := c.Command("sh", "-i")
	cmd.Stdin = terminal
	cmd.Stdout = terminal
	cmd.Stderr = terminal
	cmd.SysProcAttr.Setctty = true
	c.Start(cmd)

	var shown []byte
	typeIn := func(keys, want string) {
		t.Helper()
		_, err := screen.WriteString(keys)
		c.Must(err)
		shown = nil
		c.Until(strconv.Quote(want), func() bool {
			more := make([]byte, 4096)
			n, _ := unix.Read(master, more)
			shown = append(shown, more[:max(n, 0)]...)
			return strings.Contains(string(shown), want)
		})
	}
	defer func() {
		if t.Failed() {
			t.Logf("the terminal last showed %q", shown)
		}
	}()
	typeIn(readKey+"\n", harness.Secret)
	typeIn("agentctl attach $$; echo attach=$?\n", "attach=0")
	typeIn(readKey+"; echo key=$?\n", "key=1")
	typeIn("agentctl ps; echo ps=$?\n", "ps=1")
	typeIn("echo tty=$((6*7)) >/dev/tty\n", "tty=42")
	typeIn("sh -c 'echo job=$((1+1)); read x; echo got=$x; exec cat'\n", "job=2")
	typeIn("\x1a", "Stopped")
	typeIn("fg\nword\n", "got=word")
	typeIn("\x03", "$ ") // until the prompt, cat could still take the next line
	typeIn("echo status=$?\n", "status=130")
}

func TestAttachTakesRootsCapabilities(t *testing.T) {
	c := harness.NewAs(t, 0)
	s := c.StartShell(c.Command("sh"))
	const privileged = "mknod null c 1 3 && rm null"
	if !s.Succeeds(privileged) || !s.Succeeds(readKey) {
		t.Fatal("root is restricted already")
	}
	attachOK(c, s.Process.Pid, "")
	if s.Succeeds(privileged+" 2>/dev/null") || s.Succeeds(readKey) || !s.Succeeds("cat /proc/self/status >status") {
		t.Error("root's shell is not confined, or does not work")
	}
	child, err := os.ReadFile(c.Workspace + "/status")
	c.Must(err)
	for _, status := range []proc.Status{attachStatus(s.Process.Pid), child} {
		if held := status.Number("CapPrm", 16); held == 0 || held&^identity.RootCapabilities != 0 {
			t.Errorf("the capabilities are %#x", held)
		}
	}
}

func TestAttachByRootForAUser(t *testing.T) {
	harness.HostOnly(t)
	c, root := harness.New(t), harness.NewAs(t, 0)
	p := attachReady(c, attachCommand(c, "untraceable"))
	attachOK(root, p.pid, "")
	p.ask("", "refused")
	c.Sandbox = root.Sandbox
	if row := controlRow(c); int(row.UID) != c.UID || row.Workspace != c.Workspace || row.Home != c.Home {
		t.Errorf("the sandbox is %+v", row)
	}
}

// The threads get a Landlock domain each, and Go's threads signal one another.
func TestAttachIntoALaunchedSandbox(t *testing.T) {
	c := harness.New(t)
	p := attachReady(c, attachCommand(c, "busy"))
	client := api.NewClient(harness.Rig.Daemon.Socket)
	c.Shell("")
	if _, err := client.Join(c.Sandbox, api.JoinMessage{PID: p.pid}); !api.Conflict.Is(err) {
		t.Fatalf("a running process was not kept out of a sandbox with a view: %v", err)
	}
	s := c.Shell("view: shared")
	_, err := client.Join(c.Sandbox, api.JoinMessage{PID: p.pid})
	c.Must(err)
	attachAllConfined(c, p.pid)
	p.ask("", "refused")
	if !s.Succeeds(fmt.Sprint("kill ", p.pid)) || c.Wait(p.Cmd) != 128+int(syscall.SIGTERM) {
		t.Error("the sandbox could not signal its new process")
	}
}
