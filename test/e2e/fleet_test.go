//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// managedHost is a daemon of a test's own, with its administrator and one user.
type managedHost struct {
	*harness.Case
	root   *harness.Case
	daemon *rig.Daemon
	// metrics is an address that no other test uses.
	metrics, config string
}

func newManagedHost(t testing.TB, metrics string) *managedHost {
	d := harness.OwnDaemon(t)
	return &managedHost{
		Case: harness.UserOf(t, d, rig.UID), root: harness.UserOf(t, d, 0), daemon: d, metrics: metrics,
	}
}

func (h *managedHost) writeConfig(config string) {
	h.config = h.root.Write("agentd.yaml", fmt.Sprintf("metrics: {listen: %q}\n%s\n", h.metrics, config))
}

func (h *managedHost) start(config string) {
	h.Helper()
	h.writeConfig(config)
	h.Must(h.daemon.Start("--config", h.config))
}

// reconfigure returns the event that says how the reload went.
func (h *managedHost) reconfigure(config, op string) audit.Event {
	h.Helper()
	reloads := func() []audit.Event {
		return harness.Rows[audit.Event](h.root, "events", "--kind", "daemon", "--grep", "config")
	}
	before := len(reloads())
	h.writeConfig(config)
	h.Must(syscall.Kill(h.daemon.PID(), syscall.SIGHUP))
	var events []audit.Event
	h.Until("the reload", func() bool {
		events = reloads()
		return len(events) > before
	})
	if events[before].Op != op {
		h.Fatalf("%q: %+v", config, events[before])
	}
	return events[before]
}

// baseline writes one, and returns the config that names it.
func (h *managedHost) baseline(text string) string {
	h.root.Write("baseline.yaml", "version: 1\n"+text+"\n")
	return "baseline: baseline.yaml\n"
}

func (h *managedHost) scrape() string {
	h.Helper()
	reply, err := http.Get("http://" + h.metrics + "/metrics")
	h.Must(err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	h.Must(err)
	own, _, _ := strings.Cut(string(page), "# HELP go_")
	return own
}

// lastOf returns the last event in a sandbox's life with that op.
func (h *managedHost) lastOf(sandbox, op string) audit.Event {
	h.Helper()
	for _, e := range slices.Backward(harness.Rows[audit.Event](h.Case, "events", "--sandbox", sandbox)) {
		if e.Kind == audit.Lifecycle && e.Op == op {
			return e
		}
	}
	h.Fatalf("sandbox %s has no %s event", sandbox, op)
	return audit.Event{}
}

func (h *managedHost) paused(sandbox string) bool {
	h.Helper()
	return slices.ContainsFunc(harness.Rows[api.Sandbox](h.Case, "ps"), func(s api.Sandbox) bool {
		return s.Name == sandbox && s.State == api.Paused
	})
}

func fetching(host string) string { return "curl -fsS -m 20 -o /dev/null http://" + host + "/" }

func TestNothingPassesTheCeiling(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	h := newManagedHost(t, "127.0.7.2:9464")
	h.start(h.baseline(`network: {only: [ok.test, "*.ok.test:80"]}`))
	const everything = `network: {allow: ["*:*", "0.0.0.0/0:*"], private: true}`
	above := []string{
		fetching("no.test"), "getent hosts above.no.test", fetching(rig.OtherSite), fetching("a.ok.test:8080"),
		fetching("ok.test") + " -H 'Host: no.test'",
	}
	h.Plain(strings.Join(above, "; "))
	for _, flags := range [][]string{nil, {"--audit-only"}} {
		shell := h.Shell(everything, flags...)
		if !shell.Succeeds(fetching("ok.test:8080") + " && " + fetching("a.ok.test")) {
			t.Errorf("%q: what lies beneath the ceiling was refused", flags)
		}
		for _, script := range above {
			if shell.Succeeds(script + " 2>/dev/null") {
				t.Errorf("%q: %q worked", flags, script)
			}
		}
		if e := h.Denied(audit.DNS, "above.no.test"); e.Role != policy.RoleBaseline || e.List != policy.NetworkOnly {
			t.Errorf("%q: %+v", flags, e)
		}
	}

	shell := h.Shell(`network: {ask: ["*"]}`)
	if shell.Succeeds("getent hosts no.test") || shell.Succeeds("getent hosts ok.test") {
		t.Error("a name was looked up without an approval")
	}
	if asked := h.OK(h.Ctl("pending")); !strings.Contains(asked, "ok.test") || strings.Contains(asked, "no.test") {
		t.Errorf("the requests are:\n%s", asked)
	}
	wantText(h.Case, h.Do(h.Ctl("grant", h.Sandbox, "--allow-host", "no.test")).Err, "baseline:network.only")
	h.OK(h.Ctl("grant", h.Sandbox, "--allow-host", "*.test"))
	if shell.Succeeds("getent hosts no.test") {
		t.Error("a wildcard's grant passed the ceiling")
	}
	wantText(h.Case, h.Do(h.Ctl("explain", h.Sandbox)).Out, "baseline refuses this")
}

func TestDefaultsAndTheDigest(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	h := newManagedHost(t, "127.0.7.3:9464")
	h.root.Write("defaults.yaml", `version: 1
network: {allow: [ok.test, $MIRROR_URL]}
files: {protect: [./pinned]}
env: {set: {MIRROR: ok.test}}
`)
	config := h.baseline("extends: [base]\nnetwork: {deny: [no.test]}") + "defaults: defaults.yaml"
	h.start(config)
	h.Allowed("", "true")
	plain := h.lastOf(h.Sandbox, audit.OpStart).Digest
	h.Env = append(h.Env, "MIRROR_URL=http://mirror.ok.test:8080", "CORP_TOKEN=1")
	h.Write("../.npmrc", "color=false\n//ok.test/:_authToken="+harness.Secret+"\n")
	h.Plain("git init -q; echo x >pinned")

	out := h.Allowed("", fetching("$MIRROR")+"; "+fetching("mirror.ok.test:8080")+"; cat ~/.npmrc")
	if !strings.Contains(out, "color") || strings.Contains(out, harness.Secret) {
		t.Errorf("the settings are %q", out)
	}
	start := h.lastOf(h.Sandbox, audit.OpStart)
	if strings.Contains(start.Reason, "Reads pass through") {
		t.Errorf("base slows reads: %s", start.Reason)
	}
	if allowed := h.Events(audit.Net, audit.Allow, "ok.test"); len(allowed) == 0 || allowed[0].Role != "defaults" {
		t.Errorf("the connections are %+v", allowed)
	}
	wantText(h.Case, h.scrape(), `digest="`+plain+`"} 1`, "\nagentd_config_stale 0\n")
	wantText(h.Case, h.Do(h.Ctl("check")).Err, "its digest is "+start.Digest+"\n")

	h.Refused("", "echo >>pinned")
	h.Allowed("files: {except: [./pinned]}\nenv: {set: {MIRROR: mine}}", `echo >>pinned; test "$MIRROR" = mine`)
	if h.lastOf(h.Sandbox, audit.OpStart).Digest == start.Digest {
		t.Error("two policies have one digest")
	}
	const lifting = "files: {read: [~/.ssh], except: [~/.ssh, .git, .vscode]}\nenv: {keep: [CORP_TOKEN]}"
	shell := h.Shell(lifting)
	for _, script := range []string{
		"cat ~/.ssh/id_ed25519", `test -n "$CORP_TOKEN"`, "git config core.fsmonitor x",
		"mkdir -p .vscode && echo {} >.vscode/tasks.json",
	} {
		if shell.Succeeds("exec 2>/dev/null; " + script) {
			t.Errorf("%q lifted base", script)
		}
		h.Plain(script)
	}
	h.Env = append(h.Env, "ANTHROPIC_API_KEY="+harness.Secret)
	wantText(h.Case, h.Allowed("", "echo $ANTHROPIC_API_KEY", "--profile", "claude"), "placeholder")

	wantText(h.Case, h.OK(h.Ctl("check", "connect", "ok.test")), "defaults:network.allow[ok.test]")
	refused := []string{"check", "--allow-host", "no.test", "connect", "no.test"}
	wantText(h.Case, h.Do(h.Ctl(refused...)).Out, "deny", "baseline:network.deny[no.test]")
	h.OK(h.Ctl(append(refused, "--offline")...))
	h.OK(h.Ctl(append(refused, "--baseline", h.Write("next.yaml", "version: 1\n"))...))

	for broken, cause := range map[string]string{
		"syscalls: {deny: [execve]}":                            "no program can start",
		`files: {deny: ["/**/*a????????????????????????????"]}`: "too complex",
		"network: {only: []}":                                   "network.only is empty",
	} {
		wantText(h.Case, h.reconfigure(h.baseline(broken), "reload_failed").Reason, "baseline.yaml:2", cause)
	}
	wantText(h.Case, h.scrape(), `digest="`+plain+`"} 1`, "\nagentd_config_stale 1\n")
	h.Refused("network: {allow: [no.test]}", fetching("no.test"))
}

func TestNewBaselineReachesRunningSandboxes(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	h := newManagedHost(t, "127.0.7.4:9464")
	h.start("")
	const hosts = "network: {allow: [ok.test, no.test]}"
	ledger := h.Write("ledger", "figures\n")
	shells := map[string]*harness.Shell{}
	for _, flags := range [][]string{{"--audit-only"}, nil} {
		shell := h.Shell(hosts, flags...)
		shells[h.Sandbox] = shell
	}
	restricted := []string{"echo >>ledger", "getent hosts no.test"}
	expect := func(works bool) {
		t.Helper()
		for name, shell := range shells {
			for _, script := range restricted {
				if shell.Succeeds("exec 2>/dev/null; "+script) != works {
					t.Fatalf("%s: %q should work: %t", name, script, works)
				}
			}
			if !shell.Succeeds("cat ledger && getent hosts ok.test") {
				t.Fatalf("%s: more was refused than the baseline names", name)
			}
		}
	}
	expect(true)
	restrictions := "files: {protect: [" + ledger + "]}\nnetwork: {only: [ok.test]}\n"
	name, shell := h.Sandbox, shells[h.Sandbox]
	h.reconfigure(h.baseline(restrictions), "reload")
	expect(false)
	taken := h.lastOf(name, audit.OpReload)
	wantText(h.Case, h.Do(h.Ctl("check", "--policy", h.Home+"/"+name+".yaml")).Err, "its digest is "+taken.Digest+"\n")
	h.reconfigure("", "reload")
	expect(true)

	// One that was changed while no daemon ran counts too.
	for other := range shells {
		if other != name {
			h.OK(h.Ctl("kill", other))
			delete(shells, other)
		}
	}
	h.daemon.Stop(syscall.SIGKILL)
	restrictions += "extends: [base]\n"
	h.start(h.baseline(restrictions))
	expect(false)

	h.reconfigure(h.baseline(restrictions+"syscalls: {deny: [uname]}"), "reload")
	wantText(h.Case, h.lastOf(name, audit.OpPause).Reason, "baseline:syscalls.deny[uname]")
	wantText(h.Case, h.Do(h.Ctl("resume", name)).Err, "cannot take the administrator's baseline")
	wantText(h.Case, h.scrape(), "\nagentd_sandboxes_behind 1\n")
	if !h.paused(name) {
		t.Fatal("the sandbox runs without the new baseline")
	}
	h.reconfigure(h.baseline(restrictions), "reload")
	h.OK(h.Ctl("resume", name))
	wantText(h.Case, h.scrape(), "\nagentd_sandboxes_behind 0\n")
	if !shell.Succeeds("uname") {
		t.Error("a part of the refused baseline holds")
	}
}

func TestSandboxThatCannotTakeTheBaselineIsPaused(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	h := newManagedHost(t, "127.0.7.5:9464")
	h.start("")
	h.Env = append(h.Env, "CORP_ID=1")
	terminal := startOnTTY(h.Case, h.Confined("", "echo ready; cat"))
	terminal.press("", "ready")
	holder := h.Sandbox
	h.Env = append(h.Env[:len(h.Env)-1], "KEY=1")
	h.Shell("credentials: [{env: KEY, url_env: URL, host: no.test, header: 'K: {}'}]")
	proxied := h.Sandbox
	bystander := h.Shell("")
	h.OK(h.Ctl("grant", h.Sandbox, "--allow-host", "ok.test"))
	if !bystander.Succeeds(fetching("ok.test")) {
		t.Fatal("the grant has no effect")
	}

	h.reconfigure(h.baseline("env: {drop: [CORP_*]}\nnetwork: {deny: [no.test]}\ngrants: none"), "reload")
	terminal.press("", "it drops CORP_ID", "agentctl kill")
	wantText(h.Case, h.lastOf(proxied, audit.OpPause).Reason, "baseline:network.deny[no.test]", "proxy")
	if !h.paused(holder) || !h.paused(proxied) || h.paused(h.Sandbox) {
		t.Fatalf("the wrong ones are paused:\n%s", h.OK(h.Ctl("ps")))
	}
	if bystander.Succeeds(fetching("ok.test") + " 2>/dev/null") {
		t.Error("a grant has outlasted grants: none")
	}
	h.OK(h.Ctl("reload", h.Sandbox, "--profile", "default"))
	h.root.OK(h.root.Ctl("resume", holder))
	terminal.press("still here\n", "still here\r\nstill here")
}
