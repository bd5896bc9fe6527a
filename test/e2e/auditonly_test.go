//go:build e2e

package e2e

import (
	"net"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestAuditOnlyKeepsTheBaseline(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, 0)
	root.Write("floor.yaml", "version: 1\nfiles: {deny: [~/notes.txt]}\nnetwork: {deny: [no.test]}\n"+
		"syscalls: {deny: [uname]}\ncommands: {deny: [nproc]}\n")
	c.Must(d.Start("--config", root.Write("agentd.yaml", "baseline: floor.yaml\n")))
	for _, script := range []string{
		"cat ~/notes.txt", "curl -sS http://no.test/", "curl -sS --resolve no.test:443:127.0.0.2 https://no.test/",
		"uname", "nproc", "agentctl ps",
	} {
		c.Refused("files: {except: [~/notes.txt]}", script, "--audit-only")
	}
	shell := c.AttachedShell("", "--audit-only")
	if shell.Succeeds("cat ~/notes.txt") ||
		shell.Succeeds("curl -f --unix-socket "+d.Socket+" http://agentd/v1/sandboxes") ||
		!shell.Succeeds("cat ~/.ssh/id_ed25519") {
		t.Error("an attached shell is not audited as a launched one is")
	}
}

func TestAuditOnlyAndServers(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const stranger = "192.0.2.71"
	addTestHost(c, stranger)
	cmd := confinedProbe(c, "", "serve :7071", "tcp 127.0.0.1:7071", "wait")
	cmd.Args = append([]string{cmd.Args[0], "run", "--audit-only"}, cmd.Args[2:]...)
	startLineFeed(c, cmd).expect("ok", "ok")
	conn, err := net.Dial("tcp", stranger+":7071")
	c.Must(err)
	defer conn.Close()
	c.Must(echoOnce(conn))
	events := c.Events(audit.Net, audit.WouldDeny, "")
	if len(events) != 1 || events[0].Op != "accept" || events[0].Target != stranger {
		t.Errorf("%+v", events)
	}
}
