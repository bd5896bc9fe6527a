//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestBaselineCannotBeLifted(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, 0)
	root.Write("floor.yaml", `version: 1
files: {deny: [/**/payroll.csv], protect: [~/notes.txt]}
network: {deny: [floor.no.test]}
syscalls: {deny: [uname]}
env: {drop: [CORP_*]}
limits: {processes: 16}
`)
	c.Must(d.Start("--config", root.Write("agentd.yaml", "baseline: floor.yaml\n")))
	c.Write("payroll.csv", "figures\n")
	c.Write("open.csv", "figures\n")
	c.Env = append(c.Env, "CORP_ID=1")
	const lifting = `files: {write: ["~"], except: [./payroll.csv, ~/notes.txt]}
network: {allow: [floor.no.test]}
env: {keep: [CORP_ID]}
limits: {processes: 1000}`
	refused := []string{
		"cat payroll.csv", "echo >>~/notes.txt", "getent hosts floor.no.test", "uname", limitsUseProcesses,
	}
	c.Plain(strings.Join(refused, "; "))
	wantFailure(c, c.Do(c.Confined("syscalls: {allow: [uname]}", "true")), 125, "baseline")
	launched := c.Shell(lifting, "--allow-read", "payroll.csv")
	if launched.Succeeds(`test -n "$CORP_ID"`) {
		t.Error("the variable was kept")
	}
	attached := c.AttachedShell(lifting)
	if !launched.Succeeds("cat open.csv") || !attached.Succeeds("cat open.csv") {
		t.Error("what the baseline does not name was refused")
	}
	for _, script := range refused {
		if launched.Succeeds("exec 2>/dev/null; "+script) || attached.Succeeds("exec 2>/dev/null; "+script) {
			t.Errorf("%q worked", script)
		}
	}
	wantText(c, c.Denied(audit.File, "payroll.csv").Rule, "baseline:")
	root.Write("payroll.csv", "figures\n")
	root.Refused("", "cat payroll.csv")
}

func TestBaselineMistakesStopTheDaemon(t *testing.T) {
	harness.HostOnly(t)
	d := harness.OwnDaemon(t)
	root := harness.UserOf(t, d, 0)
	root.Write("relative.yaml", "version: 1\nfiles: {deny: [./secrets]}\n")
	root.Write("widening.yaml", "version: 1\nfiles: {read: [/srv]}\n")
	for name, why := range map[string]string{
		"missing.yaml": "missing.yaml", "relative.yaml": "relative.yaml:2", "widening.yaml": "can only restrict",
		"": "baseline is empty",
	} {
		config := root.Write("agentd.yaml", "baseline: "+name+"\n")
		wantFailure(root,
			root.Do(root.Command("agentd", "--config", config, "--socket", d.Socket, "--state-dir", d.State)), 2, why)
	}
}
