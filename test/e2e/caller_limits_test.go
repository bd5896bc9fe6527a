//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
)

// Each of these links takes a page of the kernel's memory, and none of the program's: 40 MiB in all.
const (
	callerLinks    = 10000
	callerFillsRAM = `perl -e 'symlink("x" x 4000, "ram/$_") or die $! for 1..10000'`
	// Recording them all would take a guest minutes.
	callerUnrecorded = "\naudit: {allowed: []}"
)

// callerRAM mounts a tmpfs at ram in the workspace, and returns what counts its entries.
func callerRAM(c *harness.Case) func() int {
	c.Helper()
	dir := filepath.Join(c.Workspace, "ram")
	c.Must(os.Mkdir(dir, 0o755))
	// If a sandbox read it first, the kernel would drop and reread its pages for minutes rather than kill it.
	c.Plain(`cat "$(command -v perl)" >/dev/null; perl -e 1`)
	c.Must(unix.Mount("ram", dir, "tmpfs", 0, "mode=777"))
	c.Cleanup(func() { c.Must(unix.Unmount(dir, unix.MNT_DETACH)) })
	return func() int {
		entries, err := os.ReadDir(dir)
		c.Must(err)
		return len(entries)
	}
}

// callerGroupOf returns the group in which a controller holds a process, and whether that is one of v1.
func callerGroupOf(c *harness.Case, pid int, controller string) (cgroup.Group, bool) {
	c.Helper()
	tree, err := cgroup.Find("")
	c.Must(err)
	groups, err := tree.Mounts().Of(pid)
	c.Must(err)
	if g := groups[controller]; g != "" && controller != "" {
		return g, true
	}
	return groups[""], false
}

// callerGroup makes a cgroup for a caller. Each setting is "FILE VALUE", and applies if the group has the file.
func callerGroup(c *harness.Case, controller string, settings ...string) cgroup.Group {
	c.Helper()
	parent, v1 := callerGroupOf(c, os.Getpid(), controller)
	if !v1 {
		tree, err := cgroup.Find("")
		c.Must(err)
		parent = cgroup.Group(tree.Mount())
	}
	if !v1 && controller != "" {
		c.Must(os.WriteFile(parent.File("cgroup.subtree_control"), []byte("+"+controller), 0))
	}
	dir, err := os.MkdirTemp(string(parent), "agentd-test-")
	c.Must(err)
	g := cgroup.Group(dir)
	c.Cleanup(func() { c.Until("the caller's group to empty", func() bool { return os.Remove(dir) == nil }) })
	for _, setting := range settings {
		file, value, _ := strings.Cut(setting, " ")
		if _, err := os.Stat(g.File(file)); err == nil {
			c.Must(os.WriteFile(g.File(file), []byte(value), 0))
		}
	}
	return g
}

// callerIn makes a command enter a group before it starts.
func callerIn(c *harness.Case, g cgroup.Group, cmd *exec.Cmd) *exec.Cmd {
	const script = `echo $$ >"$1"; id=$2; shift 2; exec setpriv --reuid "$id" --regid "$id" --clear-groups "$@"`
	wrapped := c.Command("sh", "-ec", script, "sh", g.File("cgroup.procs"), strconv.Itoa(c.UID), cmd.Path)
	wrapped.Args = append(wrapped.Args, cmd.Args[1:]...)
	wrapped.SysProcAttr.Credential = nil
	return wrapped
}

// callerShell starts a confined shell from a group, by run or by attach.
func callerShell(c *harness.Case, how string, g cgroup.Group, policy string) *harness.Shell {
	c.Helper()
	var s *harness.Shell
	if how == "run" {
		s = c.StartShell(callerIn(c, g, c.Confined(policy, "exec sh")))
	} else {
		s = c.StartShell(callerIn(c, g, c.Command("sh")))
		attachOK(c, s.Process.Pid, policy)
	}
	name := c.Sandbox
	c.Cleanup(func() { c.Do(c.Ctl("kill", name)) })
	return s
}

// callerSandbox returns a process of the case's last sandbox, and its broker.
func callerSandbox(c *harness.Case) (process, broker int) {
	c.Helper()
	tree, err := cgroup.Find(harness.Rig.Daemon.State)
	c.Must(err)
	first := func(name string) int {
		pids, err := tree.Sandbox(controlRow(c).ID).Child(name).Processes()
		if len(pids) == 0 {
			c.Fatalf("no process in %s: %v", name, err)
		}
		return pids[0]
	}
	return first("work"), first("broker")
}

// callerHeldTo shows that a process's group, or the one above, has a value in one of the files.
func callerHeldTo(c *harness.Case, pid int, controller, value string, files ...string) {
	c.Helper()
	g, _ := callerGroupOf(c, pid, controller)
	for _, file := range files {
		for _, name := range []string{file, "../" + file} {
			if text, _ := os.ReadFile(g.File(name)); strings.HasPrefix(string(text), value) {
				return
			}
		}
	}
	c.Errorf("%s has no %s of %s", g, files, value)
}

func TestLimitsCountTheBrokersMemory(t *testing.T) {
	const policy, sentence = "limits: {memory: 8MiB, processes: 4}" + callerUnrecorded, "memory limit of 8MiB"
	for _, how := range []string{"run", "attach", "exec"} {
		t.Run(how, func(t *testing.T) {
			if how != "run" {
				harness.HostOnly(t)
			}
			c := harness.New(t)
			made := callerRAM(c)
			var r harness.Result
			switch how {
			case "run":
				r = c.Do(c.Confined(policy, "exec "+callerFillsRAM))
			case "attach":
				p := attachReady(c, c.Command("sh", "-c", "echo ready; read -r _; exec "+callerFillsRAM))
				attachOK(c, p.pid, policy)
				p.send("\n")
				r.Status = c.Wait(p.Cmd)
			case "exec":
				c.Shell(policy)
				r = c.Do(controlExec(c, "exec "+callerFillsRAM))
				c.Do(c.Ctl("kill", c.Sandbox))
			}
			if n := made(); r.Status != 128+int(unix.SIGKILL) || n < 500 || n > callerLinks/2 {
				t.Errorf("%d links were made: %+v", n, r)
			}
			limitsEvent(c, "memory", sentence)
			log := c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--kind", "sandbox", "--json"))
			if how != "exec" && strings.Contains(log, "broker died") { // under exec, the links outlive the command
				t.Errorf("the broker was the victim:\n%s", log)
			}
			if how == "run" && !testing.Short() { // it takes a guest a minute
				c.Plain("find ram -type l -delete; " + callerFillsRAM)
			}
		})
	}
}

func TestLimitsCountTheBrokersTimeButNotItsThreads(t *testing.T) {
	c := harness.New(t)
	s := c.Shell("limits: {cpu: 0.5, processes: 3, memory: 2MiB}")
	_, broker := callerSandbox(c)
	callerHeldTo(c, broker, "cpu", "50000", "cpu.max", "cpu.cfs_quota_us")
	if !s.Succeeds("touch made") {
		t.Error("the broker has used up a limit")
	}
	c.OK(c.Ctl("pause", c.Sandbox))
	g, _ := callerGroupOf(c, broker, "")
	if state, err := os.ReadFile(g.File("cgroup.events")); !strings.Contains(string(state), "frozen 0") {
		t.Errorf("the broker's group says %q: %v", state, err)
	}
	c.OK(c.Ctl("kill", c.Sandbox))
}

func callerMemoryGroup(c *harness.Case) cgroup.Group {
	return callerGroup(c, "memory", "memory.max 24M", "memory.swap.max 0",
		"memory.limit_in_bytes 24M", "memory.memsw.limit_in_bytes 24M")
}

func TestACallersMemoryLimitHolds(t *testing.T) {
	for how, policy := range map[string]string{"run": "", "attach": "limits: {memory: 1GiB}"} {
		t.Run(how, func(t *testing.T) {
			if how != "run" {
				harness.HostOnly(t)
			}
			c := harness.New(t)
			g := callerMemoryGroup(c)
			made := callerRAM(c)
			c.Plain(limitsUseMemory)
			s := callerShell(c, how, g, policy+callerUnrecorded)
			if s.Succeeds(limitsUseMemory) || !s.Succeeds("touch works") {
				t.Error("the limit did not hold, or the sandbox did not survive it")
			}
			if policy != "" {
				limitsEvent(c, "memory", "memory limit of 24MiB")
			}
			lsm := callerUnderLSM(c)
			// Whoever joins is held to it too, or works through a broker that is.
			r := c.Do(controlExec(c, "head -c 14M /dev/zero >ram/most; "+callerFillsRAM))
			if _, v1 := callerGroupOf(c, os.Getpid(), "memory"); v1 && policy == "" && lsm {
				return
			}
			if n := made(); r.Status == 0 || n < 2 || n >= callerLinks {
				t.Errorf("%d links were made: %+v", n, r)
			}
		})
	}
}

func TestAJoinerKeepsItsMemoryLimit(t *testing.T) {
	c := harness.New(t)
	g := callerMemoryGroup(c)
	c.Shell("limits: {memory: 1GiB}")
	wantFailure(c, c.Do(callerIn(c, g, controlExec(c, "true"))), 125, "of 25165824, and the sandbox is not")
	c.OK(c.Ctl("kill", c.Sandbox))
	c.Shell("limits: {memory: 16MiB}")
	c.OK(callerIn(c, g, controlExec(c, "true")))
	c.OK(c.Ctl("kill", c.Sandbox))
}

func TestACallersProcessLimitHolds(t *testing.T) {
	// agentctl and the launcher have threads, which need room too.
	const tooMany = `perl -e 'pipe R, W; for (1..70) { $p = fork // last; unless ($p) { close W; <R>; exit } }
		close W; $n++ while wait > 0; exit($n < 70)'`
	c := harness.New(t)
	g := callerGroup(c, "pids", "pids.max 64")
	c.Plain(tooMany)
	if r := c.Do(callerIn(c, g, c.Confined("", "echo started; "+tooMany))); r.Status != 1 || r.Out != "started\n" {
		t.Errorf("run: %+v", r)
	}
	for _, policy := range []string{"", "limits: {processes: 1000}"} {
		c.Shell(policy)
		if r := c.Do(callerIn(c, g, controlExec(c, "echo started; "+tooMany))); r.Status != 1 || r.Out != "started\n" {
			t.Errorf("exec under %q: %+v", policy, r)
		}
		c.OK(c.Ctl("kill", c.Sandbox))
	}
}

func TestACallersOtherLimitsHold(t *testing.T) {
	disks, _ := filepath.Glob("/sys/block/[vsnx]*/dev")
	disk := "none"
	if len(disks) > 0 {
		number, _ := os.ReadFile(disks[0])
		disk = strings.TrimSpace(string(number))
	}
	io := "io"
	if groups, _ := proc.Cgroups(os.Getpid()); groups["blkio"] != "" {
		io = "blkio"
	}
	for _, limit := range []struct {
		controller, value string
		settings, files   []string
	}{
		{
			"cpu", "80000", []string{"cpu.max 40000 50000", "cpu.cfs_quota_us 80000"},
			[]string{"cpu.max", "cpu.cfs_quota_us"},
		},
		{
			"cpuset", "0\n", []string{"cpuset.cpus 0", "cpuset.mems 0"},
			[]string{"cpuset.cpus.effective", "cpuset.effective_cpus"},
		},
		{
			io, disk + " ",
			[]string{"io.max " + disk + " wbps=90000000", "blkio.throttle.write_bps_device " + disk + " 90000000"},
			[]string{"io.max", "blkio.throttle.write_bps_device"},
		},
	} {
		t.Run(strings.TrimPrefix(limit.controller, "blk"), func(t *testing.T) {
			if limit.controller == io && len(disks) == 0 {
				t.Skip("needs a disk")
			}
			if limit.controller == "cpuset" && runtime.NumCPU() == 1 {
				t.Skip("needs two processors")
			}
			c := harness.New(t)
			callerShell(c, "run", callerGroup(c, limit.controller, limit.settings...), "")
			process, broker := callerSandbox(c)
			callerHeldTo(c, process, limit.controller, limit.value, limit.files...)
			callerHeldTo(c, broker, limit.controller, limit.value, limit.files...)
		})
	}
}

// callerDeviceGroup returns a v2 group in which /dev/zero cannot be opened.
func callerDeviceGroup(c *harness.Case) cgroup.Group {
	c.Helper()
	const majorAt, minorAt = 4, 8 // in struct bpf_cgroup_dev_ctx
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupDevice, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R0, 1),
		asm.LoadMem(asm.R2, asm.R1, majorAt, asm.Word),
		asm.JNE.Imm(asm.R2, 1, "end"),
		asm.LoadMem(asm.R2, asm.R1, minorAt, asm.Word),
		asm.JNE.Imm(asm.R2, 5, "end"),
		asm.Mov.Imm(asm.R0, 0),
		asm.Return().WithSymbol("end"),
	}})
	c.Must(err)
	defer program.Close()
	g := callerGroup(c, "")
	options := link.CgroupOptions{Path: string(g), Attach: ebpf.AttachCGroupDevice, Program: program}
	attached, err := link.AttachCgroup(options)
	c.Must(err)
	c.Cleanup(func() { attached.Close() })
	return g
}

func TestACallersDeviceFilterHolds(t *testing.T) {
	const zero = "head -c1 /dev/zero"
	c := harness.New(t)
	g, twin := callerDeviceGroup(c), callerDeviceGroup(c)
	for _, how := range []string{"run", "attach"} {
		if s := callerShell(c, how, g, ""); s.Succeeds(zero) || !s.Succeeds("head -c1 /dev/urandom") {
			t.Errorf("%s: the filter did not hold as it was", how)
		}
	}
	c.OK(callerIn(c, twin, controlExec(c, "true")))
	if !c.Shell("").Succeeds(zero) {
		t.Error("the device is refused without the filter too")
	}
	wantFailure(c, c.Do(callerIn(c, g, controlExec(c, zero))), 125, fmt.Sprintf("%s has a device filter", g))
}
