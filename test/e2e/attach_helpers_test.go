//go:build e2e

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

const readKey = "cat ~/.ssh/id_ed25519 2>/dev/null"

var attachInstall = sync.OnceValues(func() (string, error) {
	return harness.Rig.Install("/proc/self/exe", attachProgram)
})

// attachPeer is a process that is talked to in lines.
type attachPeer struct {
	*exec.Cmd
	c       *harness.Case
	pid     int
	in, out *os.File
	lines   *bufio.Reader
}

func attachStart(c *harness.Case, cmd *exec.Cmd) *attachPeer {
	c.Helper()
	in, out := c.StartPiped(cmd)
	return &attachPeer{cmd, c, cmd.Process.Pid, in, out, bufio.NewReader(out)}
}

// attachCommand returns the test binary in one of its modes.
func attachCommand(c *harness.Case, args ...string) *exec.Cmd {
	c.Helper()
	path, err := attachInstall()
	c.Must(err)
	cmd := c.Command(path, args...)
	cmd.Env = append(cmd.Env, "GOMAXPROCS=4")
	return cmd
}

// attachReady starts a process, and waits until it says that it is ready.
func attachReady(c *harness.Case, cmd *exec.Cmd) *attachPeer {
	c.Helper()
	p := attachStart(c, cmd)
	p.expect("ready")
	return p
}

func (p *attachPeer) send(text string) {
	p.c.Helper()
	_, err := io.WriteString(p.in, text)
	p.c.Must(err)
}

func (p *attachPeer) line() string {
	p.c.Helper()
	p.c.Must(p.out.SetReadDeadline(time.Now().Add(2 * time.Minute)))
	line, err := p.lines.ReadString('\n')
	if err != nil {
		p.c.Fatalf("%q did not answer: %v", p.Args, err)
	}
	return strings.TrimSpace(line)
}

func (p *attachPeer) expect(want string) {
	p.c.Helper()
	if got := p.line(); got != want {
		p.c.Fatalf("%q said %q, want %q", p.Args, got, want)
	}
}

func (p *attachPeer) ask(question, want string) {
	p.c.Helper()
	p.send(question + "\n")
	p.expect(want)
}

// finish closes its input, at which it must exit with 0.
func (p *attachPeer) finish() {
	p.c.Helper()
	p.in.Close()
	if status := p.c.Wait(p.Cmd); status != 0 {
		p.c.Fatalf("%q exited %d", p.Args, status)
	}
	p.out.Close()
}

// attachOK attaches, which must work, and returns what was reported.
func attachOK(c *harness.Case, pid int, policy string, flags ...string) string {
	c.Helper()
	r := c.Attach(pid, policy, flags...)
	if r.Status != 0 || len(strings.Fields(r.Out)) != 1 || strings.Contains(r.Err, "killed") {
		c.Fatalf("attach exited %d:\n%s%s", r.Status, r.Out, r.Err)
	}
	return r.Err
}

// wantFailure shows that a command ended with this status, and said why.
func wantFailure(c *harness.Case, r harness.Result, status int, why string) {
	c.Helper()
	if r.Status != status || !strings.Contains(r.Err, why) {
		c.Fatalf("got status %d, want %d and %q:\n%s%s", r.Status, status, why, r.Out, r.Err)
	}
}

func attachStatus(tid int) proc.Status {
	status, _ := proc.ReadStatus(tid) // empty, which reads as dead
	return status
}

// attachTasks lists the threads of a process and of its descendants.
func attachTasks(pid int) []int {
	threads, _ := proc.Numbers(proc.Path(pid, "task"))
	tasks := slices.Clone(threads)
	for _, tid := range threads {
		children, _ := proc.List(proc.Path(pid, "task/"+strconv.Itoa(tid)+"/children"))
		for _, child := range children {
			tasks = append(tasks, attachTasks(child)...)
		}
	}
	return tasks
}

// attachAllConfined looks from outside at every thread of a tree.
func attachAllConfined(c *harness.Case, pid int) {
	c.Helper()
	own := attachStatus(os.Getpid()).Int("Seccomp_filters")
	if attachStatus(pid).Dead() {
		c.Fatalf("process %d has died", pid)
	}
	for _, tid := range attachTasks(pid) {
		inside, _ := cgroup.Confined(tid)
		status := attachStatus(tid)
		const exiting = 0x4
		if flags, err := proc.Stat(tid, proc.StatFlags); err != nil || flags&exiting != 0 || status.Dead() {
			continue
		}
		tracer := status.Int("TracerPid")
		name, _ := proc.Strings(tracer, "cmdline")
		stillHeld := tracer != 0 && name[0] != broker.Name // the broker traces a process for its signal handlers
		confined := inside && status.Int("NoNewPrivs") == 1 && status.Int("Seccomp_filters") == own+1
		const pendingSIGKILL = "0000000000000100"
		ending := attachStatus(tid).Text("Tgid") != status.Text("Tgid") || status.Text("SigPnd") == pendingSIGKILL
		if (!confined || stillHeld) && !ending {
			c.Errorf("thread %d is not confined, or is still traced (in the cgroup: %v):\n%s", tid, inside, status)
		}
	}
}

// attachSnapshot describes all that attach changes, for each process of a tree that is at rest.
func attachSnapshot(pid int) (text string) {
	for _, tid := range attachTasks(pid) {
		if status := attachStatus(tid); status.Int("Tgid") == tid {
			groups, _ := proc.Cgroups(tid)
			fds, _ := proc.Numbers(proc.Path(tid, "fd"))
			text += fmt.Sprintln(tid, groups, fds, status.Text("NoNewPrivs"), status.Text("Seccomp_filters"),
				status.Text("CapPrm"), status.Text("TracerPid"))
		}
	}
	return text
}

// controlFind returns the row of ps for the case's last sandbox.
func controlFind(c *harness.Case) (row api.Sandbox, listed bool) {
	c.Helper()
	rows := harness.Rows[api.Sandbox](c, "ps")
	if i := slices.IndexFunc(rows, func(s api.Sandbox) bool { return s.Name == c.Sandbox }); i >= 0 {
		return rows[i], true
	}
	return row, false
}

func controlRow(c *harness.Case) api.Sandbox {
	c.Helper()
	row, listed := controlFind(c)
	if !listed {
		c.Fatalf("ps does not list %s", c.Sandbox)
	}
	return row
}

// helperPID returns the process id of the last sandbox's "broker" or "proxy".
func helperPID(c *harness.Case, d *rig.Daemon, helper string) int {
	c.Helper()
	pids, err := c.Cgroup(d, controlRow(c).ID, helper).Processes()
	if err != nil || len(pids) != 1 {
		c.Fatalf("the %s's processes are %v: %v", helper, pids, err)
	}
	return pids[0]
}

func controlAwaitEnd(c *harness.Case) {
	c.Helper()
	c.Until("the sandbox to end", func() bool {
		_, listed := controlFind(c)
		return !listed
	})
}

func controlExec(c *harness.Case, script string) *exec.Cmd {
	return c.Ctl("exec", c.Sandbox, "--", "sh", "-ec", script)
}
