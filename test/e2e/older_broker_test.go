//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// The sandbox's record is made to look like that of a version without files.no_delete.
func TestChangeThatAnOlderBrokerWouldSkipIsRefused(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	c.Write("kept/file", "")
	shell := c.Shell("")
	d.Stop(syscall.SIGTERM)
	records, _ := filepath.Glob(d.State + "/sandboxes/*/record.json")
	text, err := os.ReadFile(records[0])
	c.Must(err)
	c.Must(os.WriteFile(records[0], []byte(strings.Replace(string(text), `"kind=files.no_delete",`, "", 1)), 0o600))
	c.Must(d.Start())

	reload(c, "files: {no_delete: [./kept], protect: [./kept]}", 2, "older agentd", "files.no_delete")
	if !shell.Succeeds("echo x >kept/file") {
		t.Error("the old rules no longer hold")
	}
	reload(c, "files: {protect: [./kept]}", 0)
	if shell.Succeeds("echo x >kept/file") {
		t.Error("a change that the broker knows was not made")
	}
}
