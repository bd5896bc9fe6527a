//go:build e2e

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestASandboxThatCannotBeAdoptedEndsWithItsCause(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	harness.New(t).Must(d.Start())
	tree, err := cgroup.Find(d.State)
	if err != nil {
		t.Fatal(err)
	}
	record := func(id string) string { return filepath.Join(d.State, "sandboxes", id, "record.json") }
	rows := []struct {
		cause  string
		damage func(id string) error
		c      *harness.Case
		shell  *harness.Shell
		id     string
	}{
		{cause: "its record cannot be read", damage: func(id string) error { return os.Truncate(record(id), 10) }},
		{cause: "no such file", damage: func(id string) error { return os.Remove(record(id)) }},
		{cause: "one of its cgroups is missing", damage: func(id string) error {
			text, err := os.ReadFile(record(id))
			withProxy := strings.Replace(string(text), "{", `{"routes":[{"env":"KEY"}],`, 1)
			return errors.Join(err, os.WriteFile(record(id), []byte(withProxy), 0o600))
		}},
		// A daemon that is killed while it removes a sandbox may have got this far.
		{cause: "broker: no such file", damage: func(id string) error {
			helpers := tree.Sandbox(id).Child("broker")
			return errors.Join(helpers.Kill(), helpers.Remove())
		}},
		{cause: "as after a reboot", damage: tree.Erase},
	}
	for i := range rows {
		row := &rows[i]
		row.c = harness.UserOf(t, d, rig.UID)
		row.shell = row.c.AttachedShell("")
		row.id = controlRow(row.c).ID
	}
	sound := harness.UserOf(t, d, rig.UID)
	shell := sound.Shell("")
	d.Stop(syscall.SIGTERM)
	for _, row := range rows {
		row.c.Must(row.damage(row.id))
	}
	sound.Must(d.Start())
	engineHolds(sound, shell, "beside those that were ended")

	for _, row := range rows {
		if status := row.c.Wait(row.shell.Cmd); status != 128+int(syscall.SIGKILL) {
			t.Errorf("%s: the shell exited %d", row.cause, status)
		}
		ends := slices.DeleteFunc(row.c.Events(audit.Lifecycle, audit.Info, ""), func(e audit.Event) bool {
			return e.Op != "end"
		})
		if len(ends) != 1 || !strings.Contains(ends[0].Reason, row.cause) {
			t.Errorf("want one end that says %q, and got %+v", row.cause, ends)
		}
		// This is what a waiting agentctl run asks for.
		summary, err := api.NewClient(d.Socket).Kill(row.id)
		row.c.Must(err)
		wantText(row.c, strings.Join(summary.Notes, " "), row.cause)
	}
}

// The daemon freezes a sandbox while it moves mounts. A person's pause stays.
func TestACrashDuringAChangeLeavesNoSandboxPaused(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	shell := c.Shell("")
	id := controlRow(c).ID
	work := c.Cgroup(d, id, "work")
	for _, byDaemon := range []bool{false, true} {
		d.Stop(syscall.SIGKILL)
		c.Must(work.Freeze(true))
		if byDaemon {
			c.Must(os.WriteFile(filepath.Join(d.State, "sandboxes", id, "still"), nil, 0o600))
		}
		c.Must(d.Start())
		c.OK(c.Ctl("grant", id, "--allow-host", "ok.test")) // which comes after the adoption
		if work.Paused() == byDaemon {
			t.Fatalf("frozen by the daemon is %t, and so is paused", byDaemon)
		}
	}
	engineHolds(c, shell, "after the crash")
}
