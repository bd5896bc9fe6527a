//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

const notifyCurl = "curl -sf -m 60 "

// publicSite has some names lead to the web site at an address that a wildcard reaches.
func publicSite(c *harness.Case, names ...string) {
	c.Helper()
	host := newHost(c)
	c.Must(harness.Rig.World.ServeOn(host))
	for _, name := range names {
		c.SetAddresses(name, host.IPv4)
	}
}

func TestARequestReachesThePerson(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	publicSite(c, "once.notify.test", "always.notify.test", "never.notify.test")
	person := startDesktop(c)
	const policy = `network: {ask: ["*"]}` + "\nfiles: {ask: [./deploy]}"
	c.Plain("mkdir deploy")
	terminal := startOnTTY(c, c.Ctl(slices.Concat([]string{"run"}, c.Flags(policy), []string{"--", "sh", "-i"})...))
	terminal.press("", ttyPrompt)
	fetch := func(name string) bool { return c.Do(controlExec(c, notifyCurl+"http://"+name)).Status == 0 }

	terminal.press(notifyCurl+"http://once.notify.test\n", "\a")
	first := person.await(1)
	wantText(c, first.summary+first.body, "sh in project", `connect to "once.notify.test"`)

	// Neither the sandbox nor another program on the bus can answer.
	forge := "python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])' ~/bus"
	c.Plain(forge)
	if c.Do(controlExec(c, forge)).Status == 0 {
		t.Error("the sandbox reaches the bus")
	}
	c.Must(click(person.connect(), first, "Allow"))
	fetch("never.notify.test")
	c.Must(click(person.server, person.await(2), "Deny"))
	c.Until("the rejection", func() bool { return person.await(2).closed })
	awaiting(c, "once.notify.test")

	c.Must(click(person.server, first, "Allow"))
	c.Until("the approval", func() bool { return fetch("once.notify.test") })
	fetch("always.notify.test")
	c.Must(click(person.server, person.await(3), "Always allow here"))
	c.Until("the approval", func() bool { return person.await(3).closed })
	if fetch("never.notify.test") || !fetch("always.notify.test") {
		t.Error("the answers do not hold")
	}

	// A name stays text, and what is too long to be shown whole cannot be allowed unread.
	c.Do(controlExec(c, `touch 'deploy/<b>&'; touch deploy/`+strings.Repeat("a", 150)))
	c.Do(controlExec(c, `touch deploy/`+strings.Repeat("a", 150)))
	wantText(c, person.await(4).body, "/&lt;b&gt;&amp;")
	if long := person.await(5); slices.Contains(long.actions, "Allow") {
		t.Errorf("it offers %q", long.actions)
	}
	terminal.press("exit 0\n", "See:")
	if shown := person.all(); slices.ContainsFunc(shown, func(n notification) bool { return !n.closed }) {
		t.Errorf("notifications outlive the sandbox: %+v", shown)
	}

	c.Allowed("", notifyCurl+"http://always.notify.test")
	c.Refused("", notifyCurl+"http://once.notify.test")
}

func TestTheHookAndExplainWaitForTheAnswer(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	c := harness.New(t)
	publicSite(c, "a.wait.test", "b.wait.test", "c.wait.test")
	shell := c.Shell(`network: {ask: ["*"]}`)
	const hook = `echo '{"hook_event_name": "PostToolUseFailure"}' | agentctl hook claude`
	for _, step := range []struct{ name, command, answer, want string }{
		{"a.wait.test", hook, "approve", "A retry works, for as long"},
		{"b.wait.test", "agentctl explain --wait 1h", "reject", "has rejected"},
	} {
		if shell.Succeeds(notifyCurl + "http://" + step.name) {
			t.Fatal("it was not refused")
		}
		shell.Send("rm -f told; " + step.command + " >told")
		c.Until("it to start", func() bool { return c.Do(c.Command("test", "-e", "told")).Status == 0 })
		c.OK(c.Ctl(step.answer, awaiting(c, step.name)[0].ID))
		if !shell.Succeeded() {
			t.Errorf("%s failed", step.command)
		}
		wantText(c, c.Plain("cat told"), step.want)
	}

	// Unanswered, the wait ends. Once the sandbox has, a flag is what would help.
	shell.Succeeds(notifyCurl + "http://c.wait.test")
	wantText(c, c.OK(c.Ctl("explain", c.Sandbox, "--wait", "1s")), "A person must approve")
	c.OK(c.Ctl("kill", c.Sandbox))
	wantText(c, c.OK(c.Ctl("explain", c.Sandbox, "--wait", "1h")), "--allow-host c.wait.test")
}

func TestSavedRulesJoinLaterSandboxes(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	c := harness.New(t)
	publicSite(c, "public.saved.test")
	c.Plain("mkdir deploy data ~/library ~/elsewhere; touch data/old ~/library/a")
	const policy = `network: {ask: ["*"]}` + "\nfiles: {ask: [./deploy], no_delete: [./data]}"
	const work = notifyCurl + "http://public.saved.test; touch deploy/a; cat ~/library/a; " +
		notifyCurl + "http://ok.test"
	shell := c.Shell(policy)
	shell.Succeeds(notifyCurl + "http://public.saved.test; touch deploy/a")
	for _, r := range awaiting(c, "public.saved.test", c.Workspace+"/deploy/a") {
		c.OK(c.Ctl("approve", r.ID, "--save"))
	}
	wantFailure(c, c.Do(c.Ctl("grant", c.Sandbox, "--allow-host", "no.test", "--save", "--for", "1m")), 2, "save")
	c.OK(c.Ctl("grant", c.Sandbox, "--save", "--allow-host", "ok.test", "--allow-delete", "data/old",
		"--allow-read", c.Home+"/library"))

	later := c.Do(c.Confined(policy, work+"; rm data/old; ! touch deploy/b"))
	file := strings.TrimSpace(c.Plain("ls ~/.config/agentd/projects/*"))
	if later.Status != 0 || !strings.Contains(later.Err, file) {
		t.Errorf("a later sandbox: %+v", later)
	}
	c.Refused("", notifyCurl+"http://ok.test", "--workspace", c.Home+"/elsewhere")
	c.Refused("extends: []\nfiles: {write: [/]}", "echo >>"+file)

	// Whoever has the name cannot lead it to a private address later.
	c.SetRecords("public.saved.test", "public.saved.test. 1 A 127.0.0.2")
	c.Refused("", notifyCurl+"http://public.saved.test")
	wantText(c, c.Denied(audit.DNS, "public.saved.test").Reason, "private address")
}
