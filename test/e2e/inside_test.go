//go:build e2e

package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/agentd/agentd/test/harness"
	"github.com/agentd/agentd/test/rig"
)

func TestOwnSocket(t *testing.T) {
	t.Parallel()
	d := survivalDaemon(t)
	c := survivalCase(t, d, rig.UID)
	c.Must(d.Start())
	for _, start := range []func(string, ...string) *harness.Shell{c.Shell, c.AttachedShell} {
		shell := start("")
		row, _ := controlFind(c)
		// The control API is not to be had there.
		ask := fmt.Sprintf("curl -sS --abstract-unix-socket agentd/%s http://agentd/v1/sandboxes | grep 'no route.*inside'", row.ID)
		if !shell.Succeeds(ask) {
			t.Fatal("a sandbox cannot reach its own socket")
		}
		c.Plain("! " + ask)
		c.Allowed(`sockets: {allow: ["@agentd/*"]}`, "! "+ask)
		d.Stop(syscall.SIGKILL)
		if c.Must(d.Start()); !shell.Succeeds(ask) {
			t.Error("the socket did not come back with the daemon")
		}
	}
}
