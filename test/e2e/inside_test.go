//go:build e2e

package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// askOwnSocket succeeds if the last sandbox's socket answers. The control API is not to be had there.
func askOwnSocket(c *harness.Case) string {
	row, _ := controlFind(c)
	return fmt.Sprintf("curl -sS --abstract-unix-socket agentd/%s http://agentd/v1/sandboxes | grep 'no route.*inside'",
		row.ID)
}

func TestOwnSocket(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	for _, start := range []func(string, ...string) *harness.Shell{c.Shell, c.AttachedShell} {
		shell := start("")
		ask := askOwnSocket(c)
		if !shell.Succeeds(ask) {
			t.Fatal("a sandbox cannot reach its own socket")
		}
		c.Plain("! " + ask)
		c.Allowed(`sockets: {allow: ["@agentd/*"]}`, "! "+ask)
	}
}

func TestOwnSocketComesBack(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	shell := c.Shell("")
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start())
	if !shell.Succeeds(askOwnSocket(c)) {
		t.Error("the socket did not come back with the daemon")
	}
}
