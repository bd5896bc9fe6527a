//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// secondRoot mounts the root folder once more, until the test ends.
func secondRoot(c *harness.Case) string {
	c.Helper()
	jail, err := os.MkdirTemp("", "agentd-jail-") // not in the rig, which is removed with all that it holds
	c.Must(err)
	c.Must(unix.Mount("/", jail, "", unix.MS_BIND|unix.MS_REC, ""))
	c.Cleanup(func() {
		c.Must(unix.Unmount(jail, unix.MNT_DETACH))
		c.Must(os.Remove(jail))
	})
	c.Must(unix.Mount("", jail, "", unix.MS_PRIVATE|unix.MS_REC, ""))
	return jail
}

func inChroot(jail string, cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr.Chroot = jail
	return cmd
}

// To enter a view would take the command out of the chroot.
func TestACallerInAChrootGetsNoView(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	jail := secondRoot(c)
	c.OK(inChroot(jail, c.Command("sh", "-ec", "touch made; rm made")))
	c.Shell("")
	for _, cmd := range []*exec.Cmd{controlExec(c, "touch made"), c.Confined("", "touch made")} {
		wantFailure(c, c.Do(inChroot(jail, cmd)), 125, "another root folder")
	}
	c.Plain("test ! -e made")
}

func TestADaemonInAChrootMakesNoView(t *testing.T) {
	harness.HostOnly(t)
	root := harness.NewAs(t, 0)
	jail := secondRoot(root)
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	script := "#!/bin/sh\nexec chroot " + jail + " " + d.Program + ` "$@"`
	root.Plain("echo " + harness.Quote(script) + " >agentd; chmod +x agentd")
	agentd := d.Program
	d.Program = root.Workspace + "/agentd"
	defer func() { d.Program = agentd }()
	c.Must(d.Start())
	defer d.Stop(syscall.SIGTERM)

	r := c.Do(inChroot(jail, c.Confined("", "touch made")))
	wantFailure(c, r, 125, "agentd runs in a chroot")
	wantText(c, r.Err, "view: shared")
	c.Plain("test ! -e made")
	c.OK(inChroot(jail, c.Confined("view: shared", "touch made; ! cat ../notes.txt")))
}
