//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// wantEnding waits for the end of the last sandbox, and checks its cause and status.
func wantEnding(c *harness.Case, want string) (end audit.Event) {
	c.Helper()
	c.Until("the sandbox's end", func() bool {
		events := c.Events(audit.Lifecycle, audit.Info, "")
		end = events[len(events)-1]
		return end.Ends()
	})
	if end.Ending() != want {
		c.Errorf("want %q, got %+v", want, end)
	}
	return end
}

func TestEndHasTheStatusAndTheCause(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	c := harness.New(t)
	c.Allowed("", "sleep 100 & true")
	wantEnding(c, "exit, status 0")
	wantText(c, c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--json")), `"cause":"exit","status":0,`)
	c.Do(c.Confined("", "exit 137"))
	wantEnding(c, "exit, status 137")
	c.Do(c.Confined("", "kill -KILL $$"))
	wantEnding(c, "signal, status 137")

	c.Shell("")
	c.OK(c.Ctl("kill", c.Sandbox))
	if end := wantEnding(c, "kill, status 137"); !strings.HasSuffix(end.Process.Exe, "/agentctl") {
		t.Errorf("the killer is %+v", end.Process)
	}
}

func TestEndOfOtherKinds(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	c.Do(c.Confined("limits: {time: 1s}", "exec sleep 100"))
	wantEnding(c, "time_limit, status 143")
	c.Do(c.Confined("limits: {memory: 32MiB}", "exec "+harness.Python("b'x' * (1 << 30)")))
	wantEnding(c, "out_of_memory, status 137")
	// The first thread ends with 0, and the process later with 5.
	c.Do(c.Confined("", "exec "+harness.Python("import ctypes, os, threading\n"+
		"threading.Timer(.1, os._exit, [5]).start(); ctypes.CDLL(None).pthread_exit(None)")))
	wantEnding(c, "exit, status 5")

	attached := c.AttachedShell("")
	c.Must(attached.Process.Kill())
	wantEnding(c, "gone")

	c.Shell("")
	id := c.Events(audit.Lifecycle, audit.Info, "")[0].Sandbox.ID
	c.Must(c.Cgroup(d, id, "broker").StartKill())
	wantEnding(c, "fault, status 137")

	restarted := c.Shell("")
	d.Stop(syscall.SIGTERM)
	c.Must(d.Start())
	restarted.Send("true); exit 9; (true")
	wantEnding(c, "exit, status 9")
}

func TestStartSaysIfItIsAuditOnly(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	for _, flags := range [][]string{nil, {"--audit-only"}} {
		c.Allowed("", "true", flags...)
		if start := c.Events(audit.Lifecycle, audit.Info, c.Workspace)[0]; start.AuditOnly != (flags != nil) {
			t.Errorf("with %q, the start is %+v", flags, start)
		}
	}
}

func TestAllowedLookupsAreRecordedOnRequest(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	lookup := harness.Python("import socket, sys; print(socket.gethostbyname(sys.argv[1]))")
	script := lookup + " ok.test; ! " + lookup + " unlisted.test"
	c.Allowed("", script, "--allow-host", "ok.test")
	if events := c.Events(audit.DNS, audit.Allow, ""); len(events) > 0 {
		t.Errorf("nobody asked for %+v", events)
	}
	told := strings.Fields(c.Allowed("audit: {allowed: [lookup]}", script, "--allow-host", "ok.test"))[0]
	events := c.Events(audit.DNS, audit.Allow, "")
	if len(events) != 1 || events[0].Target != "ok.test" || events[0].Detail != told || len(events[0].Answers()) != 1 ||
		!strings.Contains(events[0].Process.Exe, "/python") || !strings.Contains(events[0].Rule, "ok.test") {
		t.Errorf("the sandbox was told %s, and the log has %+v", told, events)
	}
	c.Denied(audit.DNS, "unlisted.test")

	c.Allowed("audit: {allowed: [lookup]}", lookup+" ok.test", "--audit-only")
	verdicts := []int{len(c.Events(audit.DNS, audit.WouldDeny, "ok.test")), len(c.Events(audit.DNS, audit.Allow, ""))}
	if !slices.Equal(verdicts, []int{1, 0}) {
		t.Errorf("a waived lookup was recorded %d times as such, and %d as allowed", verdicts[0], verdicts[1])
	}
}
