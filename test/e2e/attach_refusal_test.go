//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// attachRefused shows that attaching to pid fails, and changes nothing in the tree under root.
func attachRefused(c *harness.Case, pid, root int, why string) {
	c.Helper()
	before := attachSnapshot(root)
	wantFailure(c, c.Attach(pid, ""), 1, why)
	if after := attachSnapshot(root); after != before {
		c.Errorf("the tree was\n%sand is\n%s", before, after)
	}
	if _, listed := controlFind(c); listed {
		c.Error("a sandbox was left behind")
	}
}

// attachChild returns the shell's one child, once that sleeps in the named program.
func attachChild(c *harness.Case, shell int, name string) (child int) {
	c.Helper()
	c.Until(name+" to start", func() bool {
		tasks := attachTasks(shell)
		child = tasks[len(tasks)-1]
		status := attachStatus(child)
		return strings.HasPrefix(string(status), "Name:\t"+name+"\n") && strings.HasPrefix(status.Text("State"), "S") &&
			func() bool { // past the loader, which opens files
				call, _ := os.ReadFile(proc.Path(child, "syscall"))
				return strings.HasPrefix(string(call), fmt.Sprint(unix.SYS_CLOCK_NANOSLEEP, " "))
			}()
	})
	return child
}

// attachParent starts a shell that has a child, and then answers for the key.
func attachParent(c *harness.Case, child string) *attachPeer {
	c.Helper()
	return attachReady(c, c.Command("sh", "-c",
		child+` 600 & echo ready; while read -r _; do true <~/.ssh/id_ed25519 && echo read; done`))
}

func TestAttachRefusesAProcessThatIsGone(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	p := attachStart(c, c.Command("true"))
	c.Until("a zombie", func() bool { return attachStatus(p.pid).Dead() })
	wantFailure(c, c.Attach(p.pid, ""), 1, "no process")
	wantFailure(c, c.Attach(1<<22+1, ""), 1, "no process") // above any pid_max
	for _, word := range []string{"0", "node", "1.5", "99999999999"} {
		wantFailure(c, c.Do(c.Ctl("attach", word)), 2, "not a process id")
	}
}

func TestAttachRefusesAThread(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	p := attachReady(c, attachCommand(c, "busy"))
	attachRefused(c, attachTasks(p.pid)[1], p.pid, fmt.Sprint("name its process, ", p.pid))
	p.ask("", "read")
}

func TestAttachRefusesATracedChild(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	p := attachParent(c, "sleep")
	child := attachChild(c, p.pid, "sleep")
	runtime.LockOSThread() // the tracer, which lets go when it ends with the test
	c.Must(unix.PtraceSeize(child))
	attachRefused(c, p.pid, p.pid, "is being traced")
	p.ask("", "read")
}

func TestAttachRefusesAnotherUsersProcess(t *testing.T) {
	harness.HostOnly(t)
	c, other := harness.New(t), harness.NewAs(t, rig.OtherUID)
	p := attachParent(other, "sleep")
	attachChild(c, p.pid, "sleep")
	attachRefused(c, p.pid, p.pid, "belongs to other")
	p.ask("", "read")
	attachOK(other, p.pid, "")
}

func TestAttachRefusesASetuidChild(t *testing.T) {
	c := harness.New(t)
	program, err := harness.Rig.Install("/bin/sleep", "setuid-sleep")
	c.Must(err)
	t.Cleanup(func() { c.Must(os.Remove(program)) })
	c.Must(os.Chown(program, rig.OtherUID, rig.OtherUID))
	c.Must(syscall.Chmod(program, 0o4755))
	p := attachParent(c, program)
	attachChild(c, p.pid, "setuid-sleep")
	attachRefused(c, p.pid, p.pid, "set-user-ID")
	attachRefused(harness.NewAs(t, 0), p.pid, p.pid, "set-user-ID")
	p.ask("", "read")
}

func TestAttachRefusesWhatItCannotHold(t *testing.T) {
	for name, row := range map[string]struct {
		mode, why string
		attr      syscall.SysProcAttr
	}{
		"untraceable":     {mode: "untraceable", why: "untraceable"},
		"no main thread":  {mode: "headless", why: "main thread"},
		"io_uring":        {mode: "ring", why: "io_uring"},
		"mapped io_uring": {mode: "mapped-ring", why: "io_uring"},
		"capabilities": {
			"busy", "has capabilities", syscall.SysProcAttr{AmbientCaps: []uintptr{unix.CAP_NET_BIND_SERVICE}},
		},
		"network namespace": {"busy", "network namespace", syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}},
		"pid namespace":     {"busy", "pid namespace", syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}},
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.New(t)
			cmd := attachCommand(c, row.mode)
			cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.AmbientCaps = row.attr.Cloneflags, row.attr.AmbientCaps
			p := attachStart(c, cmd)
			if line := p.line(); line != "ready" && row.why == "io_uring" {
				t.Skip("this kernel gives users no io_uring:", line)
			}
			attachRefused(c, p.pid, p.pid, row.why)
			p.ask("", "read")
		})
	}
}

func TestAttachRefusesASandboxedTree(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	p := attachParent(c, "sleep")
	child := attachChild(c, p.pid, "sleep")
	attachOK(c, child, "")
	attachRefused(c, child, p.pid, "in a sandbox already")
	attachRefused(c, p.pid, p.pid, "in a sandbox already")
	p.ask("", "read")
}

func TestAttachRefusesABadPolicy(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	p := attachParent(c, "sleep")
	attachChild(c, p.pid, "sleep")
	before := attachSnapshot(p.pid)
	wantFailure(c, c.Attach(p.pid, "syscalls: {deny: [unmae]}"), 2, "unmae")
	if after := attachSnapshot(p.pid); after != before {
		t.Errorf("the tree was\n%sand is\n%s", before, after)
	}
	p.ask("", "read")
}

func TestAttachRefusesTheDaemon(t *testing.T) {
	harness.HostOnly(t)
	c := harness.NewAs(t, 0)
	wantFailure(c, c.Attach(harness.Rig.Daemon.PID(), ""), 1, "agentd itself")
	status := attachStatus(harness.Rig.Daemon.PID())
	if status.Int("TracerPid") != 0 || status.Text("CapPrm") != attachStatus(os.Getpid()).Text("CapPrm") {
		t.Errorf("the daemon was changed:\n%s", status)
	}
	c.Allowed("", "true")
}

func TestAttachRefusesInitAndKernelThreads(t *testing.T) {
	if init, _ := proc.Strings(1, "cmdline"); !strings.Contains(strings.Join(init, " "), "vm/supervise") {
		t.Skip("needs a guest, whose process 1 is the tests' own")
	}
	c := harness.NewAs(t, 0)
	for pid, why := range map[int]string{1: "init system", 2: "kernel thread"} {
		before := attachStatus(pid)
		wantFailure(c, c.Attach(pid, ""), 1, why)
		for _, field := range []string{"NoNewPrivs", "Seccomp", "CapPrm", "TracerPid"} {
			if attachStatus(pid).Text(field) != before.Text(field) {
				t.Errorf("%s of process %d was changed", field, pid)
			}
		}
	}
}
