//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// awaiting returns the last sandbox's requests, which must be for exactly these targets.
func awaiting(c *harness.Case, targets ...string) []api.Request {
	c.Helper()
	list := slices.DeleteFunc(harness.Rows[api.Request](c, "pending"), func(r api.Request) bool {
		return r.Sandbox.Name != c.Sandbox
	})
	if !slices.EqualFunc(list, targets, func(r api.Request, target string) bool { return r.Target == target }) {
		c.Fatalf("want requests for %q, got %+v", targets, list)
	}
	return list
}

func TestApprovingHosts(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	h := echoingHost(c, 7000, 7001, 7002)
	for _, name := range []string{"yes", "no", "never", "free"} {
		c.SetRecords(name+".ask.test", name+".ask.test. 60 A "+h.IPv4.String())
	}
	plainTalker(c).want("ok", "tcp no.ask.test:7000", "tcp never.ask.test:7000", "tcp "+endpoint(h.IPv6, 7002))
	inside := confinedTalker(c,
		fmt.Sprintf(`network: {ask: ["*.ask.test:7000", %q], allow: ["free.ask.test:7000"], `+
			`deny: [never.ask.test], private: true}`,
			endpoint(h.IPv6, 7002)))
	inside.want("ok", "tcp free.ask.test:7000")
	inside.want("unknown", "tcp yes.ask.test:7000", "tcp yes.ask.test:7000", "tcp no.ask.test:7000",
		"tcp never.ask.test:7000")
	inside.want("EPERM", "tcp "+endpoint(h.IPv6, 7002))
	list := awaiting(c, "yes.ask.test", "no.ask.test", h.IPv6.String())
	wantText(c, c.Denied(audit.DNS, "yes.ask.test").Reason, "person must approve request "+list[0].ID)
	wantText(c, c.OK(c.Ctl("ps")), "awaiting-approval")
	wantText(c, c.OK(c.Ctl("pending")), `connect to "yes.ask.test" on port 7000`)

	stranger := harness.NewAs(t, rig.UID+1)
	wantFailure(stranger, stranger.Do(stranger.Ctl("approve", list[0].ID)), 1, "no request")
	wantFailure(c, c.Do(c.Ctl("approve", list[0].ID, "--for", "0s")), 2, "above zero")
	if r := c.Do(c.Ctl("exec", c.Sandbox, "--", "agentctl", "approve", list[0].ID)); r.Status != 1 {
		t.Errorf("approving from inside: %+v", r)
	}
	inside.want("unknown", "tcp yes.ask.test:7000")

	c.OK(c.Ctl("approve", list[0].ID))
	c.OK(c.Ctl("reject", list[1].ID))
	c.OK(c.Ctl("approve", list[2].ID))
	inside.want("ok", "tcp yes.ask.test:7000", "tcp "+endpoint(h.IPv6, 7002))
	inside.want("EPERM", "tcp yes.ask.test:7001")
	inside.want("unknown", "tcp no.ask.test:7000")
	awaiting(c)
	wantFailure(c, c.Do(c.Ctl("grant", c.Sandbox, "--allow-host", "never.ask.test")), 2, "network.deny")
	c.OK(c.Ctl("grant", c.Sandbox, "--allow-host", "yes.ask.test:7001"))
	inside.want("ok", "tcp yes.ask.test:7001")
	events := c.Events(audit.Lifecycle, audit.Info, "")
	for _, op := range []string{"approve", "reject", "grant"} {
		if !slices.ContainsFunc(events, func(e audit.Event) bool {
			return e.Op == op && e.Process.UID == rig.UID && e.Process.PID != 0
		}) {
			t.Errorf("no event says who chose to %s", op)
		}
	}
}

func TestRequestsAreBounded(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.NewAs(t, rig.UID+2)
	shell := c.Shell(`files: {ask: ["./f*"]}`)
	if !shell.Succeeds("for i in $(seq 70); do true >f$i; done 2>&-; ! test -e f1") {
		t.Fatal("a file was made")
	}
	if list := harness.Rows[api.Request](c, "pending"); len(list) != 64 {
		t.Errorf("got %d requests", len(list))
	}
	wantText(c, c.Denied(audit.File, "/f70").Reason, "none was raised")
	r := c.Do(c.Ctl("check", "--policy", "../"+c.Sandbox+".yaml", "write", "f1"))
	wantText(c, r.Out, "ask write")
	if r.Status != 1 {
		t.Errorf("check exited %d", r.Status)
	}
}

func TestThePromptTakesOneKey(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.NewAs(t, rig.UID+3)
	shell := c.Shell("files: {ask: [./one, ./two]}")
	watcher := startOnTTY(c, c.Ctl("pending", "--watch"))
	watcher.press("", "waiting for requests")
	watcher.press("y", "y") // typed ahead
	if shell.Succeeds("touch one") || shell.Succeeds("touch two") {
		t.Fatal("a file was made")
	}
	watcher.press("", `/one"`, "Approve?")
	watcher.press("n", "rejected", `/two"`, "Approve?")
	watcher.press("y", "approved")
	if shell.Succeeds("touch one") || !shell.Succeeds("touch two") {
		t.Error("the answers do not hold")
	}
}

func TestApprovalsOutliveTheirDaemon(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, 0)
	h := echoingHost(c, 7000, 7001, 7002)
	guarded := endpoint(h.IPv4, 7000)
	brief := endpoint(h.IPv4, 7001)
	long := endpoint(h.IPv4, 7002)
	baseline := root.Write("baseline.yaml",
		fmt.Sprintf("version: 1\nnetwork: {ask: [%q]}\nfiles: {ask: [/**/guarded]}\n", guarded))
	config := root.Write("agentd.yaml", "baseline: "+baseline+"\n")
	c.Must(d.Start("--config", config))
	inside := confinedTalker(c,
		fmt.Sprintf("network: {allow: [%q]}\nfiles: {ask: [./brief, ./long, ./never], except: [./guarded]}", guarded))
	inside.want("EPERM", "tcp "+guarded)
	shell := c.StartShell(c.Ctl("exec", c.Sandbox, "--", "sh"))
	awaiting(c, h.IPv4.String())
	if shell.Succeeds("true >guarded || true >long || true >never") {
		t.Fatal("a file was made")
	}
	list := awaiting(c, h.IPv4.String(), c.Workspace+"/guarded", c.Workspace+"/long", c.Workspace+"/never")
	c.OK(c.Ctl("reject", list[3].ID))

	d.Stop(syscall.SIGKILL)
	c.Must(d.Start("--config", config))
	wantFailure(c, c.Do(c.Ctl("grant", c.Sandbox, "--allow-write", "guarded")), 2, "baseline:files.ask")
	for _, r := range list[:2] {
		wantFailure(c, c.Do(c.Ctl("approve", r.ID)), 1, "only root")
		root.OK(root.Ctl("approve", r.ID))
	}
	c.OK(c.Ctl("approve", list[2].ID, "--for", "1h"))
	c.OK(c.Ctl("grant", c.Sandbox, "--allow-host", long, "--for", "1h"))
	work := c.Cgroup(d, controlRow(c).ID, "work")

	d.Stop(syscall.SIGTERM)
	inside.want("ok", "tcp "+guarded, "tcp "+long)
	if !shell.Succeeds("true >guarded && true >long") {
		t.Error("the approvals do not hold while no daemon runs")
	}
	c.Must(d.Start("--config", config))
	ends := grantBriefly(c, "--allow-host", brief, "--allow-write", "brief")
	connectBrief := harness.Python(fmt.Sprintf("import socket; socket.create_connection((%q, 7001))", h.IPv4))
	if !shell.Succeeds("true >brief && " + connectBrief) {
		t.Fatal("the grant does not hold")
	}

	d.Stop(syscall.SIGTERM)
	c.AwaitFreeze(work, ends)
	plainTalker(c).want("ok", "tcp "+brief)
	shell.Send("true >brief || " + connectBrief)
	c.Must(d.Start("--config", config))
	if shell.Succeeded() {
		t.Error("a grant has outlived its time")
	}
	inside.want("ok", "tcp "+guarded)
	inside.want("EPERM", "tcp "+brief)
	inside.want("ok", "tcp "+long)
	if !shell.Succeeds("true >guarded && true >long") || shell.Succeeds("true >never || true >brief") {
		t.Error("the decisions do not hold")
	}
	awaiting(c, c.Workspace+"/brief")
}

// grantBriefly gives the last sandbox a grant that ends soon, and returns when.
func grantBriefly(c *harness.Case, flags ...string) (ends time.Time) {
	c.Helper()
	term := harness.Scale(4*time.Second, 20*time.Second)
	c.OK(c.Ctl(append([]string{"grant", c.Sandbox, "--for", term.String()}, flags...)...))
	return time.Now().Add(term)
}

// With no daemon to take a grant back, the broker freezes the sandbox at the grant's end. Each sandbox here is told
// to use its grant while it is frozen, and so tries at the first moment at which it runs again.
// A timed grant makes the next daemon speak to the broker, and so hear of its denials, before all else.
func TestADenialWithoutADaemonRaisesItsRequestLater(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	c.Plain("mkdir kept; touch kept/a kept/b; rm kept/b")
	shell := c.Shell("files: {no_delete: [./kept], ask: [./asked]}")
	c.OK(c.Ctl("grant", c.Sandbox, "--allow-write", "asked", "--for", "1h"))
	d.Stop(syscall.SIGTERM)
	if shell.Succeeds("rm kept/a") {
		t.Fatal("the file was deleted")
	}
	c.Must(d.Start())
	awaiting(c, c.Workspace+"/kept/a")
}

func TestAGrantEndsWithoutADaemon(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"crash": syscall.SIGKILL, "stop": syscall.SIGTERM} {
		t.Run(name, func(t *testing.T) {
			if signal == syscall.SIGTERM {
				harness.HostOnly(t)
			}
			t.Parallel()
			d := harness.OwnDaemon(t)
			caller := harness.UserOf(t, d, rig.UID)
			writer := harness.UserOf(t, d, rig.UID)
			paused := harness.UserOf(t, d, rig.UID)
			caller.Must(d.Start())
			brief := endpoint(echoingHost(caller, 7000).IPv4, 7000)
			inside := confinedTalker(caller, "")
			writerShell := writer.Shell("files: {ask: [./brief]}")
			pausedShell := paused.Shell("files: {ask: [./brief]}")
			work := map[*harness.Case]cgroup.Group{}
			for _, c := range []*harness.Case{caller, writer, paused} {
				work[c] = c.Cgroup(d, controlRow(c).ID, "work")
			}

			paused.OK(paused.Ctl("pause", paused.Sandbox))
			grantBriefly(paused, "--allow-write", "brief")
			writingEnds := grantBriefly(writer, "--allow-write", "brief")
			if !writerShell.Succeeds("true >brief") {
				t.Fatal("the grant does not hold")
			}
			callingEnds := grantBriefly(caller, "--allow-host", brief)
			inside.want("ok", "tcp "+brief)

			d.Stop(signal)
			writer.AwaitFreeze(work[writer], writingEnds)
			caller.AwaitFreeze(work[caller], callingEnds)
			inside.send("again " + brief)
			writerShell.Send("true >brief")
			pausedShell.Send("true >brief")

			caller.Must(d.Start())
			inside.expectResult("again "+brief, "ECONNABORTED")
			inside.want("EPERM", "tcp "+brief)
			if !work[paused].Paused() {
				t.Fatal("the broker has ended a person's pause")
			}
			paused.OK(paused.Ctl("resume", paused.Sandbox))
			if writerShell.Succeeded() || pausedShell.Succeeded() {
				t.Error("a grant has outlived its time")
			}
			for _, c := range []*harness.Case{caller, writer} {
				events := c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--kind", "sandbox", "--json"))
				wantText(c, events, "paused from the end of a grant", "has been taken back")
			}
		})
	}
}

func TestAFoldersApprovalLiftsNoRejection(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Plain("mkdir d")
	shell := c.Shell("files: {ask: [./d]}")
	if shell.Succeeds("cd d; touch 1 2 3 4 5 2>&-") {
		t.Fatal("a file was made")
	}
	d := c.Workspace + "/d"
	list := awaiting(c, d+"/1", d+"/2", d+"/3", d+"/4", d)
	folder, rejected := list[4].ID, list[1].ID
	wantText(c, c.OK(c.Ctl("explain", c.Sandbox)), "must approve request "+rejected)
	c.OK(c.Ctl("reject", rejected))
	wantFailure(c, c.Do(c.Ctl("approve", folder)), 1, "approve "+rejected+" first")
	if shell.Succeeds("touch d/2 || touch d/6") {
		t.Fatal("a file was made")
	}
	awaiting(c, d+"/1", d+"/3", d+"/4", d, d+"/6")
	c.OK(c.Ctl("reject", folder))
	wantFailure(c, c.Do(c.Ctl("approve", folder)), 1, "approve "+rejected+" first")
	if said := c.OK(c.Ctl("explain", c.Sandbox)); strings.Contains(said, "must approve") {
		t.Errorf("after the rejections:\n%s", said)
	}

	wantFailure(c, c.Do(c.Ctl("approve", rejected, "--for", "9000h")), 2, "up to a year")
	c.OK(c.Ctl("approve", rejected))
	c.OK(c.Ctl("approve", folder))
	if !shell.Succeeds("touch d/2 d/6") {
		t.Error("the approvals do not hold")
	}
	for _, when := range []string{"running", "ended"} {
		said := c.OK(c.Ctl("explain", c.Sandbox))
		wantText(c, said, "allowed it since, which settles request "+folder, "A retry works")
		if strings.Contains(said, "must approve") || strings.Contains(said, "rejected") {
			t.Errorf("%s, after the approvals:\n%s", when, said)
		}
		c.Do(c.Ctl("kill", c.Sandbox))
	}
}
