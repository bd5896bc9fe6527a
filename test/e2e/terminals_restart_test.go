//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestTerminalsAndIPCStayApartAcrossARestart(t *testing.T) {
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	writeToNewTerminal := func() (script, name string) {
		master, slave, err := openTTY()
		c.Must(err)
		defer slave.Close()
		c.Cleanup(func() { master.Close() })
		c.Must(slave.Chown(c.UID, c.UID))
		return "echo x >" + slave.Name(), slave.Name()
	}
	useOther, _ := writeToNewTerminal()
	useGranted, granted := writeToNewTerminal()
	const newSegment = "ipcmk -M 4096 | tr -dc 0-9"
	removeOther := "ipcrm -m " + strings.TrimSpace(c.Plain(newSegment))
	defer c.Plain(useOther + "; " + removeOther)

	shell := c.Shell("view: shared")
	c.OK(c.Ctl("grant", c.Sandbox, "--allow-write", granted))
	expect := func(when string, wanted map[string]bool) {
		for script, want := range wanted {
			if shell.Succeeds(script) != want {
				t.Errorf("%s, %q did not end in %v", when, script, want)
			}
		}
	}
	expect("at first", map[string]bool{newSegment + " >own": true})
	apart := map[string]bool{
		useOther: false, removeOther: false, useGranted: true, "script -qec ': <$(tty)' /dev/null </dev/null": true,
	}
	d.Stop(unix.SIGKILL)
	expect("with no daemon", apart)
	c.Must(d.Start())
	expect("after the restart", apart)
	c.OK(c.Ctl("reload", c.Sandbox, "--policy", c.Write("../shared.yaml", "version: 1\nview: shared\n")))
	expect("after a reload", map[string]bool{useGranted: false, "ipcrm -m $(cat own)": true})
}
