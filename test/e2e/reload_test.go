//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// reload gives the last sandbox a policy, and expects a status and some words.
func reload(c *harness.Case, policy string, status int, said ...string) {
	c.Helper()
	r := c.Do(c.Ctl("reload", c.Sandbox, "--policy", c.Write("../next.yaml", "version: 1\n"+policy+"\n")))
	if r.Status != status {
		c.Fatalf("reloading %q exited %d: %s", policy, r.Status, r.Err)
	}
	wantText(c, r.Err, said...)
}

func netEvents(c *harness.Case, op string) []audit.Event {
	c.Helper()
	return slices.DeleteFunc(c.Events(audit.Net, audit.Deny, ""), func(e audit.Event) bool { return e.Op != op })
}

func TestReloadCutsWhatItRefuses(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	kept, lost := echoingHost(c, 7000, 7001), echoingHost(c, 7000, 7002, 7003)
	c.SetRecords("kept.reload.test", "kept.reload.test. 60 A "+kept.IPv4.String())
	c.SetRecords("lost.reload.test", "lost.reload.test. 60 A "+lost.IPv4.String())
	policy := fmt.Sprintf(`network: {allow: ["*.reload.test:7000", "%s", "udp://%s"], `+
		`listen: ["%s", "%s"], private: true}`,
		endpoint(lost.IPv6, 7002), endpoint(lost.IPv4, 7003), kept.IPv4, lost.IPv4)
	neighbour, outside := confinedTalker(c, policy), plainTalker(c)
	inside := confinedTalker(c, policy)
	for _, k := range []talker{inside, neighbour, outside} {
		k.want("ok", "tcp kept.reload.test:7000", "tcp lost.reload.test:7000", "tcp "+endpoint(lost.IPv6, 7002),
			"udp "+endpoint(lost.IPv4, 7003))
	}
	inside.want("ok", "serve 127.0.0.1:7300", "tcp 127.0.0.1:7300", "serve "+endpoint(kept.Rig.IPv4, 7300),
		"serve "+endpoint(lost.Rig.IPv4, 7300))
	inside.want("EPERM", "tcp "+endpoint(kept.IPv4, 7001))
	var keptPeer, lostPeer talker
	c.Must(kept.Do(func() error {
		keptPeer = plainTalker(c)
		return nil
	}))
	c.Must(lost.Do(func() error {
		lostPeer = plainTalker(c)
		return nil
	}))
	keptPeer.want("ok", "tcp "+endpoint(kept.Rig.IPv4, 7300))
	lostPeer.want("ok", "tcp "+endpoint(lost.Rig.IPv4, 7300))

	reload(c, fmt.Sprintf(`network: {allow: ["kept.reload.test:7000-7001"], listen: ["%s"]}`, kept.IPv4), 0,
		"connections cut: 4")
	refused := []string{
		"again lost.reload.test:7000", "again " + endpoint(lost.IPv6, 7002), "again " + endpoint(lost.IPv4, 7003),
	}
	inside.want("ECONNABORTED", refused[:2]...)
	inside.want("EDESTADDRREQ", refused[2])
	neighbour.want("ok", refused...)
	outside.want("ok", refused...)
	lostPeer.want("ECONNRESET", "again "+endpoint(lost.Rig.IPv4, 7300))
	keptPeer.want("ok", "again "+endpoint(kept.Rig.IPv4, 7300))
	inside.want("ok", "again kept.reload.test:7000", "again 127.0.0.1:7300", "tcp "+endpoint(kept.IPv4, 7001))
	inside.want("EPERM", "tcp "+endpoint(lost.IPv4, 7000), "tcp "+endpoint(lost.IPv6, 7002),
		"udp "+endpoint(lost.IPv4, 7003))
	inside.want("unknown", "tcp lost.reload.test:7000")

	cuts := netEvents(c, "cut")
	if len(cuts) != 4 || !slices.ContainsFunc(cuts, func(e audit.Event) bool {
		return e.Target == "lost.reload.test:7000"
	}) {
		t.Errorf("got %+v", cuts)
	}
	if !slices.ContainsFunc(c.Events(audit.Lifecycle, audit.Info, ""), func(e audit.Event) bool {
		return e.Op == "reload" && e.Process.UID == rig.UID && filepath.Base(e.Process.Exe) == "agentctl"
	}) {
		t.Error("no event says who reloaded")
	}
}

func TestReloadRefusals(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	h := echoingHost(c, 7000, 7001, 7002)
	const rest = "grants: none\nfiles: {protect: [./a, ./b]}\n"
	allow := func(ports ...uint16) (list string) {
		for _, port := range ports {
			list += fmt.Sprintf("%q, ", endpoint(h.IPv4, port))
		}
		return "network:\n  allow: [" + list + "]\n"
	}
	inside := confinedTalker(c, rest+allow(7000, 7001)+"  deny: [no.test]")
	inside.want("ok", "tcp "+endpoint(h.IPv4, 7000))
	for policy, why := range map[string]string{
		"grants: none\nfiles: {protect: [./a]}\nnetwork: {deny: [no.test]}": "allows more at",
		"files: {protect: [./a, ./b]}":                                      "differs in grants;",
		rest + "limits: {time: 1h}\nenv: {set: {A: b}}":                     "differs in env, limits;",
		rest + "network: {alow: []}":                                        "next.yaml:4",
		rest + allow(7002) + "  deny: [no.test]": "adds " + endpoint(h.IPv4, 7002) +
			" to network.allow",
		rest + allow(7001): "takes no.test from network.deny",
		rest + "network: {deny: [no.test], private: true}":        "sets network.private",
		rest + "network: {deny: [no.test], listen: [10.0.0.0/8]}": "to network.listen",
	} {
		reload(c, policy, 2, why)
	}
	wantFailure(c, c.Do(c.Ctl("reload", c.Sandbox)), 2, "--policy")
	stranger := harness.NewAs(t, rig.UID+1)
	wantFailure(stranger, stranger.Do(stranger.Ctl("reload", c.Sandbox, "--profile", "default")), 1,
		"no running sandbox")
	inside.want("ok", "again "+endpoint(h.IPv4, 7000))
	inside.want("EPERM", "tcp "+endpoint(h.IPv4, 7002))

	reload(c, "files: {protect: [./b, ./a]}\ngrants: none\n"+allow(7001)+"  deny: [no.test]", 0)
	inside.want("EPERM", "tcp "+endpoint(h.IPv4, 7000))
	reload(c, rest+allow(7000, 7001)+"  deny: [no.test]", 2, "grants: none")

	shell := c.Shell("")
	if shell.Succeeds("agentctl reload " + c.Sandbox + " --allow-host ok.test") {
		t.Error("a sandbox reloaded itself")
	}
	r := c.Do(c.Ctl("reload", c.Sandbox, "--policy", c.Write("open.yaml", "version: 1\n")))
	if r.Status != 0 || shell.Succeeds("echo >>open.yaml") || !shell.Succeeds("echo >>other.yaml") {
		t.Errorf("the new policy's file alone should be protected: %s", r.Err)
	}
}

func TestReloadOutlivesItsDaemon(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	h := echoingHost(c, 7000, 7001, 7002)
	root := harness.UserOf(t, d, 0)
	baseline := root.Write("baseline.yaml", fmt.Sprintf("version: 1\nnetwork: {deny: [%q]}\n", endpoint(h.IPv4, 7002)))
	config := root.Write("agentd.yaml", "baseline: "+baseline+"\n")
	c.Must(d.Start("--config", config))
	first := endpoint(h.IPv4, 7000)
	second := endpoint(h.IPv4, 7001)
	forbidden := endpoint(h.IPv4, 7002)
	inside := confinedTalker(c, fmt.Sprintf("network: {allow: [%q]}", first))
	inside.want("ok", "tcp "+first)
	file := filepath.Join(d.State, "sandboxes", harness.Rows[api.Sandbox](c, "ps")[0].ID, "record.json")
	read := func() (record map[string]json.RawMessage) {
		text, err := os.ReadFile(file)
		c.Must(err)
		c.Must(json.Unmarshal(text, &record))
		return record
	}
	original := read()

	reload(c, fmt.Sprintf("network: {allow: [%q, %q]}", second, forbidden), 0)
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start("--config", config))
	inside.want("ok", "tcp "+second)
	inside.want("EPERM", "tcp "+first, "tcp "+forbidden)

	// This is the record of a daemon that died just after it had begun to change back.
	d.Stop(syscall.SIGKILL)
	record := read()
	const change = `{"policy": %s, "digests": %s, "by": {"uid": 4321},
		"op": "reload", "reason": "User 4321 replaced the policy."}`
	record["change"] = fmt.Appendf(nil, change, original["policy"], original["digests"])
	text, err := json.Marshal(record)
	c.Must(err)
	c.Must(os.WriteFile(file, text, 0o600))
	c.Must(d.Start("--config", config))
	inside.want("ECONNABORTED", "again "+second)
	inside.want("EPERM", "tcp "+second)
	inside.want("ok", "tcp "+first)
	wantText(c, c.OK(c.Ctl("events", "--kind", "sandbox", "--json")), "User 4321 replaced the policy")
	if record := read(); record["change"] != nil || !bytes.Equal(record["policy"], original["policy"]) {
		t.Error("the record does not hold the finished change")
	}
}

// Both names lead to one address, so only the check of the name that is sent tells them apart.
func TestReloadChangesTheNamesThatMayBeSent(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	fetch := func(name string) string { return "curl -fsS --resolve " + name + ":80:" + rig.Site + " http://" + name }
	shell := c.Shell("network: {allow: [ok.test]}")
	c.Plain(fetch("no.test"))
	if !shell.Succeeds("curl -fsS http://ok.test") || shell.Succeeds(fetch("no.test")) {
		t.Fatal("the first policy does not hold")
	}
	reload(c, "network: {allow: [no.test]}", 0)
	if !shell.Succeeds("curl -fsS http://no.test") || shell.Succeeds(fetch("ok.test")) {
		t.Error("the second policy does not hold")
	}
}

func TestReloadToTheReviewProfile(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Plain("git init -q")
	shell := c.Shell("")
	for _, profile := range []string{"review", "default"} {
		r := c.Do(c.Ctl("reload", c.Sandbox, "--profile", profile))
		if r.Status != 0 || shell.Succeeds("touch made") != (profile == "default") || !shell.Succeeds("git status") {
			t.Errorf("%s: %+v", profile, r)
		} else if profile == "review" {
			wantText(c, r.Err, "GIT_OPTIONAL_LOCKS stays")
		}
	}
}
