//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestAPIIsOutOfReachInside(t *testing.T) {
	t.Parallel()
	socket := harness.Rig.Daemon.Socket
	for _, uid := range []int{rig.UID, 0} {
		c := harness.NewAs(t, uid)
		if got := c.OK(c.Command(probePath(c), "unix "+socket)); got != "status 200\n" {
			t.Fatalf("unconfined: %s", got)
		}
		for _, policy := range []string{"", "sockets: {allow: [" + socket + "]}"} {
			if got := c.OK(confinedProbe(c, policy, "unix "+socket)); got != "EACCES\n" && got != "status 403\n" {
				t.Errorf("uid %d under %q: %s", uid, policy, got)
			}
		}
	}
	c := harness.New(t)
	wantText(c, c.Refused("", "agentctl check; agentctl run true").Err, "the policy is valid", "inside a sandbox")
	for _, command := range []string{"agentctl doctor", "agentctl audit verify"} {
		wantFailure(c, c.Do(c.Confined("", command)), 1, "inside a sandbox")
	}
}

func TestAPIHidesOtherUsers(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	other := harness.NewAs(t, rig.OtherUID)
	root := harness.NewAs(t, 0)
	shell := c.Shell("")
	id := c.Events(audit.Lifecycle, audit.Info, "")[0].Sandbox.ID
	for viewer, want := range map[*harness.Case]bool{c: true, root: true, other: false} {
		listed := slices.ContainsFunc(harness.Rows[api.Sandbox](viewer, "ps"),
			func(s api.Sandbox) bool { return s.ID == id })
		logged := strings.Contains(viewer.OK(viewer.Ctl("events", "--json", "--kind", "sandbox")), id)
		if listed != want || logged != want {
			t.Errorf("for uid %d it is listed: %v, and in the events: %v", viewer.UID, listed, logged)
		}
	}
	for _, call := range []string{
		"GET ", "GET /summary", "POST /pause", "POST /kill", "POST /processes", "POST /listener",
	} {
		method, rest, _ := strings.Cut(call, " ")
		wantText(c, apiCall(other, method, "/v1/sandboxes/"+id+rest, "{}"), `"code":"not_found"`)
	}
	if other.Do(other.Command("ls", harness.Rig.Daemon.State+"/audit")).Status == 0 {
		t.Error("another user can read the log")
	}
	if !shell.Succeeds("true") {
		t.Error("the sandbox was disturbed")
	}
}

func apiCall(c *harness.Case, method, path, body string) string {
	c.Helper()
	return c.OK(c.Command("curl", "-sS", "--unix-socket", harness.Rig.Daemon.Socket, "-X", method, "-d", body,
		"http://agentd"+path))
}

func TestAPIRefusesBadRequests(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c, other := harness.New(t), harness.NewAs(t, rig.OtherUID)
	victim := other.StartShell(other.Command("sh"))
	for _, row := range []struct{ method, path, body, code string }{
		{"POST", "/v1/sandboxes", "{", "request"},
		{"POST", "/v1/sandboxes", `{"pid": 0}`, "not_found"},
		{"POST", "/v1/sandboxes", `{"polcy": {}}`, "request"},
		{"POST", "/v1/sandboxes", fmt.Sprintf(`{"pid": %d, "mode": "launch"}`, victim.Process.Pid), "forbidden"},
		{"GET", "/v1/users/root", "", "forbidden"},
		{"GET", "/v1/events?since=never", "", "request"},
		{"GET", "/v2/host", "", "not_found"},
	} {
		wantText(c, apiCall(c, row.method, row.path, row.body), `"code":"`+row.code+`"`)
	}
	if !victim.Succeeds("cat ../notes.txt") {
		t.Error("another user's process was confined")
	}
}
