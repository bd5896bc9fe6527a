//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestLabelsChooseEventsAndOutlastARestart(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, stranger := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, rig.UID+1)
	c.Must(d.Start())
	// These keys are also those of an event's own fields.
	c.Env = append(c.Env, "AGENTD_LABELS=job=0,kind=a%2C%22b,uid=0,prev=x,tier=2")
	c.Allowed("", "! cat ../notes.txt", "--label", "job=41")
	other := c.Sandbox
	c.Allowed("", "touch made", "--label", "job=42")
	first := c.Sandbox
	stranger.Allowed("", "true", "--label", "job=42")
	shell := c.AttachedShell("", "--label", "job=42")
	d.Stop(syscall.SIGTERM)
	c.Must(d.Start())
	shell.Succeeds("cat ../.ssh/id_ed25519")

	const want = `job=42,kind=a,"b,prev=x,tier=2,uid=0`
	listed := harness.Rows[api.Sandbox](c, "ps")
	if len(listed) != 1 || listed[0].Labels.String() != want {
		t.Fatalf("ps lists %+v", listed)
	}
	wantText(c, c.OK(c.Ctl("ps")), "LABELS", want)
	var names []string
	for _, e := range harness.Rows[audit.Event](c, "events", "--label", "job=42") {
		if e.Sandbox.Labels.String() != want || e.Sandbox.User != listed[0].User.Name {
			t.Errorf("got %+v", e)
		}
		names = append(names, e.Sandbox.Name)
	}
	names = slices.Compact(names)
	if !slices.Equal(names, []string{first, c.Sandbox}) {
		t.Errorf("got the events of %q", names)
	}
	wantText(c, c.OK(c.Ctl("events", "--label", "job=42", "--label", `kind=a,"b`, "--denied", "--kind", "file")),
		"id_ed25519")
	if out := c.OK(c.Ctl("events", "--label", "job=42", "--label", "kind=a")); out != "" {
		t.Errorf("a part of a value matches:\n%s", out)
	}
	page := c.OK(c.Ctl("report", "--label", "job=42"))
	wantText(c, page, "2 sandboxes with job=42", "- "+first+" ", "- "+c.Sandbox+" ", "./made", "id_ed25519")
	if strings.Contains(page, other+" ") || strings.Contains(page, "notes.txt") {
		t.Errorf("the report has another job's sandbox:\n%s", page)
	}
	c.OK(c.Ctl("audit", "verify"))
}

func TestBadLabelsStartNothing(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	for _, bad := range []struct {
		command string
		status  int
		says    string
	}{
		{"agentctl run --label job= -- echo started", 125, "is a variable not set?"},
		{"AGENTD_LABELS=a=1,b agentctl run -- echo started", 125, "AGENTD_LABELS: entry 2"},
		{"agentctl events --label job", 2, "KEY=VALUE"},
		{"agentctl report --label job=1 build", 2, "name one sandbox, or else"},
		{"agentctl report --label job=none", 1, "no sandbox of yours with the labels job=none"},
	} {
		r := c.Do(c.Command("sh", "-c", bad.command))
		if r.Status != bad.status || r.Out != "" || !strings.Contains(r.Err, bad.says) {
			t.Errorf("%s: %+v", bad.command, r)
		}
	}
}
