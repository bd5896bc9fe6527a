//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func quotaCurl(c *harness.Case, d *rig.Daemon, args ...string) string {
	c.Helper()
	return c.Do(c.Command("curl", append([]string{"-s", "--unix-socket", d.Socket}, args...)...)).Out
}

func TestQuotasHoldEachUser(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	other := harness.UserOf(t, d, rig.OtherUID)
	root := harness.UserOf(t, d, 0)
	c.Must(d.Start("--config", root.Write("agentd.yaml", "quotas: {sandboxes: 1, requests: 5}\n")))

	c.Shell("")
	first := c.Sandbox
	wantFailure(c, c.Do(c.Confined("", "true")), 125, "quotas.sandboxes")
	other.Allowed("", "true")
	root.Shell("")
	root.Allowed("", "true")
	c.OK(c.Ctl("kill", first))
	c.Allowed("", "true")

	for body, want := range map[string]string{
		`{"name": "` + strings.Repeat("x", 16<<20) + `"}`: "larger than 16 MiB",
		`{"pid": 4194305, "polcy": {}}`:                   "polcy",
		`{"pid": 4194305} {}`:                             "goes on after",
	} {
		wantText(c, quotaCurl(c, d, "--data-binary", "@"+c.Write("body", body), "http://localhost/v1/sandboxes"), want)
	}

	const flood = "http://localhost/v1/host?[1-100]"
	c.Until("the rate to be limited", func() bool {
		return strings.Contains(quotaCurl(c, d, flood), "quotas.requests")
	})
	other.OK(other.Ctl("ps"))
	if answers := quotaCurl(root, d, flood); strings.Count(answers, `"engine"`) != 100 {
		t.Errorf("root was limited:\n%s", answers)
	}
}
