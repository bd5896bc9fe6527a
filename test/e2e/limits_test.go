//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/test/internal/harness"
)

const (
	limitsUseMemory = "dd if=/dev/zero of=/dev/null bs=48M count=1 2>/dev/null"
	limitsUseCPU    = "i=0; while [ $i -lt 100000000 ] && ! [ -e enough ]; do i=$((i+1)); done"
)

// None of these ends before the last has started.
var limitsUseProcesses = "yes | " + strings.Repeat("cat | ", 18) + "head -c1 >/dev/null"

// limitsEvent waits for the event of a limit.
func limitsEvent(c *harness.Case, limit, sentence string) {
	c.Helper()
	c.Until("an event for the "+limit+" limit", func() bool {
		for _, e := range harness.Rows[audit.Event](c, "events", "--sandbox", c.Sandbox, "--kind", "limit") {
			if e.Op == limit && strings.Contains(e.Reason, sentence) {
				return true
			}
		}
		return false
	})
}

func TestLimitsStopTheWork(t *testing.T) {
	for _, limit := range []struct{ name, value, script, sentence string }{
		{"memory", "32MiB", limitsUseMemory, "memory limit of 32MiB"},
		{"processes", "16", limitsUseProcesses, "limit of 16 processes"},
	} {
		policy := "limits: {" + limit.name + ": " + limit.value + "}"
		t.Run(limit.name+"/run", func(t *testing.T) {
			c := harness.New(t)
			wantText(c, c.Refused(policy, limit.script).Err, limit.sentence)
			limitsEvent(c, limit.name, limit.sentence)
		})
		t.Run(limit.name+"/attach", func(t *testing.T) {
			c := harness.New(t)
			if c.AttachedShell(policy).Succeeds(limit.script) {
				t.Error("the limit did not hold")
			}
			limitsEvent(c, limit.name, limit.sentence)
			c.OK(c.Ctl("kill", c.Sandbox))
		})
		t.Run(limit.name+"/exec", func(t *testing.T) {
			c := harness.New(t)
			c.Shell(policy)
			r := c.Do(controlExec(c, "echo started; "+limit.script))
			if r.Status == 0 || r.Out != "started\n" || !strings.Contains(r.Err, limit.sentence) {
				t.Errorf("got %+v", r)
			}
			c.OK(c.Ctl("kill", c.Sandbox))
		})
	}
}

// What starts a command has threads of its own, which must not use up the limit.
func TestLimitsLeaveExecItsShare(t *testing.T) {
	c := harness.New(t)
	c.Shell("limits: {processes: 2}")
	for range harness.Scale(5, 2) {
		if got := c.OK(controlExec(c, "echo fits")); got != "fits\n" {
			t.Errorf("got %q", got)
		}
	}
}

func TestLimitsSlowTheCPU(t *testing.T) {
	const policy, sentence = "limits: {cpu: 0.1}", "CPU limit of 0.1 cores"
	for _, how := range []string{"run", "attach", "exec"} {
		t.Run(how, func(t *testing.T) {
			c := harness.New(t)
			var p *attachPeer
			switch script := "echo ready; " + limitsUseCPU; how {
			case "run":
				p = attachReady(c, c.Confined(policy, script))
			case "attach":
				p = attachReady(c, c.Command("sh", "-c", script))
				attachOK(c, p.pid, policy)
			case "exec":
				attachOK(c, attachStart(c, c.Command("cat")).pid, policy)
				p = attachReady(c, controlExec(c, script))
			}
			limitsEvent(c, "cpu", sentence)
			c.Write("enough", "")
			p.finish()
		})
	}
}

// Version 1 refuses a quota above that of a group further up, where version 2 takes the smaller.
func TestLimitsBeneathATighterQuota(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ours, err := proc.Cgroups(os.Getpid())
	c.Must(err)
	if _, hybrid := ours["cpu"]; !hybrid {
		c.Allowed("limits: {cpu: 1000}", "true")
		return
	}
	tight, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/cpu", ours["cpu"]), "agentd-test-")
	c.Must(err)
	t.Cleanup(func() { c.Until("the group to empty", func() bool { return os.Remove(tight) == nil }) })
	p := attachStart(c, c.Command("cat"))
	for _, setting := range [][2]string{
		{"cpu.cfs_period_us", "200000"}, {"cpu.cfs_quota_us", "100000"}, {"cgroup.procs", strconv.Itoa(p.pid)},
	} {
		c.Must(os.WriteFile(filepath.Join(tight, setting[0]), []byte(setting[1]), 0))
	}
	attachOK(c, p.pid, "limits: {cpu: 2}")
	theirs, err := proc.Cgroups(p.pid)
	c.Must(err)
	quotaFile := filepath.Join("/sys/fs/cgroup/cpu", theirs["cpu"], "cpu.cfs_quota_us")
	if quota, err := os.ReadFile(quotaFile); string(quota) != "50000\n" {
		t.Errorf("the quota is %q: %v", quota, err)
	}
	c.OK(c.Ctl("kill", c.Sandbox))
}

func TestLimitsEndTheTime(t *testing.T) {
	harness.HostOnly(t)
	seconds := strconv.Itoa(harness.Scale(3, 6)) + "s" // the commands must have started by then
	policy, sentence := "limits: {time: "+seconds+"}", "time limit of "+seconds
	t.Run("run", func(t *testing.T) {
		t.Parallel()
		c := harness.New(t)
		r := c.Do(c.Confined(policy, "trap 'echo asked' TERM; while :; do sleep 600 || :; done"))
		wantFailure(c, r, 124, sentence)
		wantText(c, r.Out, "asked")
		limitsEvent(c, "time", sentence)
	})
	t.Run("before the start", func(t *testing.T) {
		t.Parallel()
		c := harness.New(t)
		wantFailure(c, c.Do(c.Confined("limits: {time: 1ms}", "sleep 2")), 124, "time limit of 1ms")
	})
	t.Run("attach and exec", func(t *testing.T) {
		t.Parallel()
		c := harness.New(t)
		p := attachStart(c, c.Command("cat"))
		attachOK(c, p.pid, policy)
		wantFailure(c, c.Do(controlExec(c, "sleep 600")), 124, sentence)
		if status := c.Wait(p.Cmd); status != 128+int(syscall.SIGTERM) {
			t.Errorf("the attached process exited %d", status)
		}
	})
}

func TestLimitsAreOffByDefault(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	s := c.AttachedShell("")
	if !s.Succeeds(limitsUseMemory) || !s.Succeeds(limitsUseProcesses) {
		t.Error("the work failed")
	}
	theirs, err := proc.Cgroups(s.Process.Pid)
	c.Must(err)
	ours, err := proc.Cgroups(os.Getpid())
	c.Must(err)
	for _, controller := range []string{"memory", "cpu", "pids"} {
		value, _ := os.ReadFile(controlGroup(c, s.Process.Pid).File(controller + ".max"))
		if theirs[controller] != ours[controller] || len(value) > 0 && !strings.HasPrefix(string(value), "max") {
			t.Errorf("%s is limited: %q %q", controller, theirs[controller], value)
		}
	}
}
