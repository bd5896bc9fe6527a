//go:build e2e

package e2e

import (
	"os"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// The daemon is kept from taking a grant back by another, whose path lies on a hung mount.
func TestTheTimeLimitThawsNoSandboxWithAnOverdueGrant(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Write("../real/file", "")
	mount := mountHung(c)
	c.Must(d.Start())
	run := c.Confined("limits: {time: 12s}\nfiles: {ask: [./brief]}",
		"trap 'true >brief; exit' TERM; touch ready; while :; do sleep 600 || :; done")
	c.Start(run)
	c.Until("the command to start", hasAppeared(c.Workspace+"/ready"))
	work := c.Cgroup(d, controlRow(c).ID, "work")

	grantBriefly(c, "--allow-write", "brief")
	c.OK(controlExec(c, "true >brief; rm brief"))
	mount.hangFor(d.PID())
	c.Start(c.Ctl("grant", c.Sandbox, "--allow-read", mount.dir+"/file"))
	mount.await(c, 1)
	c.Until("the sandbox to be frozen", work.Paused)

	if status := c.Wait(run); status != 124 {
		t.Errorf("run exited %d", status)
	}
	if hasAppeared(c.Workspace + "/brief")() {
		t.Error("the sandbox used its grant after the end")
	}
}

func TestTheTimeLimitAsksAPausedSandboxToEnd(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	run := c.Confined("limits: {time: 6s}",
		"trap 'true >asked; exit' TERM; touch ready; while :; do sleep 600 || :; done")
	c.Start(run)
	c.Until("the command to start", hasAppeared(c.Workspace+"/ready"))
	c.OK(c.Ctl("pause", c.Sandbox))
	if status := c.Wait(run); status != 124 || !hasAppeared(c.Workspace+"/asked")() {
		t.Errorf("run exited %d, or its command was not asked to end", status)
	}
}

func hasAppeared(name string) func() bool {
	return func() bool {
		_, err := os.Lstat(name)
		return err == nil
	}
}
