//go:build e2e

package e2e

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// world shows which of the ordinary signals are ignored; under make, one of libc's own is.
const toolsPolicy = `tools:
  note: {command: [cat, ~/notes.txt], description: Prints the notes.}
  swap: {command: [printf, "%s|%s", "{2}", "{1}"], args: {2: "[a-z]+"}}
  fail: {command: [sh, -c, 'printf "\377out"; printf err >&2; exit 7']}
  world: {command: [sh, -c, 'id -u; pwd; cat; grep SigIgn /proc/self/status | cut -c18-; ls /proc/self/fd; env | sort'],
    env: {EXTRA: "1"}}
  rows: {command: [seq, "{1}"], max_lines: 3}
  bytes: {command: [sh, -c, "seq 9 >&2"], max_bytes: 3}
  nap: {command: [sh, -c, 'setsid sleep 600 & echo $! >"$HOME/$0"; echo begun; wait', "{1}"],
    timeout: 1s, args: {1: "[a-z0-9]+"}}
  hold: {command: [sh, -c, 'echo $$ >>"$HOME/holding"; exec sleep 600'], timeout: 10m}
  mark: {command: [sh, -c, 'echo "$0" >>"$HOME/marks"', "{1}"], ask: true}`

func TestToolsReturnWhatHappened(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Env = append(c.Env, "FROM_INSIDE=1")
	c.Refused(toolsPolicy, "cat ~/notes.txt")
	for _, row := range []struct {
		call, out, err string
		status         int
	}{
		{"note", "note\n", "", 0},
		{`swap '$(id); x' b`, "b|$(id); x", "", 0},
		{"fail", "\xffout", "err", 7},
		{
			"world", "1500\n/\n0000000\n0\n1\n2\n3\nEXTRA=1\nHOME=" + c.Home +
				"\nLANG=C.UTF-8\nLOGNAME=dev\nPATH=/usr/local/bin:/usr/bin:/bin\nPWD=/\nUSER=dev\n", "", 0,
		},
		{"rows 3", "1\n2\n3\n", "", 0},
		{"rows 1000000", "1\n2\n3\n", "output was cut after 3 lines", 0},
		{"bytes", "", "1\n2\nagentctl: The tool's error output was cut after 3 bytes (max_bytes); 15 more", 0},
		{"nap child", "begun\n", "time limit of 1s", 124},
		{"rows -w", "", "begins with -", 125},
		{"rows 1 2", "", "is 1, not 2", 125},
		{"swap a 'b\nB'", "", "must match [a-z]+", 125},
		{"nonesuch", "", "no such tool", 125},
	} {
		r := c.Do(c.Confined(toolsPolicy, "echo input | agentctl call "+row.call))
		if r.Out != row.out || !strings.Contains(r.Err, row.err) || row.err == "" && r.Err != "" ||
			r.Status != row.status {
			t.Errorf("%s: %+v", row.call, r)
		}
		verdict := audit.Allow
		if row.status == 125 {
			verdict = audit.Deny
		}
		if events := c.Events(audit.Tool, verdict, strings.Fields(row.call)[0]); len(events) != 1 {
			t.Errorf("%s: %+v", row.call, events)
		}
	}
	c.Until("the tool's child to end", func() bool { return processEnded(strings.TrimSpace(c.Plain("cat ~/child"))) })
	list := c.Allowed(toolsPolicy, "agentctl call")
	wantText(c, list, "agentctl call note\n  Prints the notes.\n",
		"agentctl call swap ARG1 ARG2\n  ARG2 must match: [a-z]+\n")
	if strings.Contains(list, "notes.txt") {
		t.Error("the list shows a command")
	}
	wantFailure(c, c.Do(c.Ctl("call", "note")), 125, "not inside a sandbox")
}

func TestToolsNeedAProgramOutOfReach(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Plain(`mkdir ~/bin; printf '#!/bin/sh\necho safe\n' | tee mine >~/bin/safe; ` +
		`chmod +x mine ~/bin/safe; ln -s ../project/mine ~/bin/link; ln -s ../bin via`)
	tool := func(program string) string { return "tools: {t: {command: [" + program + "]}}\n" }
	for program, why := range map[string]string{
		"~/project/mine": "could change", "~/bin/link": "could change", "~/project/via/safe": "could change",
		"./mine": "relative", "nonesuch": "no program",
	} {
		wantFailure(c, c.Do(c.Confined(tool(program), "true")), 125, why)
	}
	c.Allowed(tool("~/project/mine")+"files: {protect: [./mine]}",
		"! rm -f mine; ! mv ../project ../moved; agentctl call t | grep safe")
	script := tool("sh, ~/project/mine")
	wantText(c, c.Do(c.Confined(script, "true")).Err, "the sandbox can change "+c.Home+"/project/mine")
	if r := c.Do(c.Confined(script+"files: {protect: [./mine]}", "true")); r.Status != 0 || r.Err != "" {
		t.Errorf("a protected script needs no warning: %+v", r)
	}
	shell := c.Shell(tool("~/bin/safe") + "grants: all")
	c.OK(c.Ctl("grant", c.Sandbox, "--allow-write", c.Home+"/bin"))
	if !shell.Succeeds("touch ~/bin/other") || shell.Succeeds("echo id >>~/bin/safe") ||
		shell.Succeeds("mv ~/bin/other ~/bin/safe") {
		t.Error("a grant reaches the tool's program, or not its folder")
	}
}

func TestToolsAskAndAreCapped(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	shell := c.AttachedShell(toolsPolicy)
	if shell.Succeeds("agentctl call mark 'a b'") {
		t.Fatal("it ran unasked")
	}
	requests := harness.Rows[api.Request](c, "pending")
	if len(requests) != 1 || requests[0].Target != "mark 'a b'" ||
		!shell.Succeeds("agentctl explain | grep "+requests[0].ID) {
		t.Fatalf("%+v", requests)
	}
	c.OK(c.Ctl("approve", requests[0].ID))
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start())
	if !shell.Succeeds("agentctl call mark 'a b'") || shell.Succeeds("agentctl call mark 'a c'") ||
		c.Plain("cat ~/marks") != "a b\n" {
		t.Error("the approval does not cover exactly that call")
	}

	shell.Succeeds("for i in 1 2 3 4 5 6 7 8; do agentctl call hold & done")
	var holding []string
	c.Until("eight calls", func() bool {
		text, _ := os.ReadFile(c.Home + "/holding")
		holding = strings.Fields(string(text))
		return len(holding) == 8
	})
	if shell.Succeeds("agentctl call note") {
		t.Error("a ninth call ran")
	}
	wantText(c, c.Denied(audit.Tool, "note").Reason, "8 calls")
	c.OK(c.Ctl("kill", c.Sandbox))
	for _, pid := range holding {
		c.Until("the tools to end with the sandbox", func() bool { return processEnded(pid) })
	}
}

func TestToolApprovalsStoreNoSecret(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, 0)
	c.Must(d.Start())
	shell := c.Shell(toolsPolicy)
	call := func(n string) bool { return shell.Succeeds("agentctl call mark api_token=hush-" + n) }
	if call("1") || call("2") || call("3") {
		t.Fatal("it ran unasked")
	}
	list := awaiting(c, "mark api_token=hush-1", "mark api_token=hush-2", "mark api_token=hush-3")
	c.OK(c.Ctl("approve", list[0].ID))
	c.OK(c.Ctl("reject", list[1].ID))
	d.Stop(syscall.SIGTERM)
	stored := root.Plain("cd " + d.State + "; cat audit/*.jsonl sandboxes/*/*.json")
	wantText(c, stored, "mark api_token=***")
	if strings.Contains(stored, "hush-") {
		t.Errorf("the state folder holds an argument:\n%s", stored)
	}
	c.Must(d.Start())
	awaiting(c)
	if !call("1") || call("2") || call("3") {
		t.Error("the decisions do not cover exactly their calls")
	}
	awaiting(c, "mark api_token=hush-3")
}

func TestToolsLeaveNothingBehind(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	tree, err := cgroup.Find(d.State)
	c.Must(err)
	own, err := tree.Own()
	c.Must(err)
	shell := c.Shell(`tools:
  fetch: {command: [bash, -c, ': </dev/tcp/` + echoingHost(c, 7000).IPv4.String() + `/7000']}
  stray: {command: [sh, -c, 'setsid sh -c "echo \$\$ >~/stray; exec sleep 90" &
    while ! test -s ~/stray; do sleep 0.01; done; sleep $0', "{1}"]}`)
	if !shell.Succeeds("agentctl call fetch") {
		t.Error("the sandbox's network rules hold for its tool")
	}
	for _, step := range []struct {
		what, script string
		end          func()
	}{
		{"its call", "agentctl call stray 0", func() {}},
		{"a restart", "agentctl call stray 90 &", func() {
			d.Stop(syscall.SIGKILL)
			c.Must(d.Start())
		}},
		{"a clean stop", "agentctl call stray 90 &", func() { d.Stop(syscall.SIGTERM) }},
		{"a teardown", "agentctl call stray 90 &", func() { c.Must(d.Teardown()) }},
	} {
		if step.what == "a teardown" {
			c.Must(d.Start())
		}
		c.Plain("rm -f ~/stray")
		shell.Succeeds(step.script + "\ntrue")
		var pid []byte
		c.Until("the tool's child", func() bool {
			pid, _ = os.ReadFile(c.Home + "/stray")
			return len(pid) > 0
		})
		step.end()
		if slices.ContainsFunc(own.Children(), func(name string) bool {
			return strings.HasPrefix(name, tree.Label()+"-")
		}) {
			t.Errorf("a cgroup has outlived %s", step.what)
		}
		c.Until("the child to end with "+step.what, func() bool { return processEnded(strings.TrimSpace(string(pid))) })
	}
}

func TestOutsideCommandsLackTheDaemonsKeys(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	runtime.LockOSThread() // the keyring is this thread's, and ends with it
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	_, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	c.Must(err)
	_, err = unix.AddKey("user", "the-daemons-key", []byte("x"), unix.KEY_SPEC_SESSION_KEYRING)
	c.Must(err)
	wantText(c, c.Plain("cat /proc/keys"), "the-daemons-key")
	c.Must(d.Start())
	const count = `command: [sh, -c, 'echo keys=$(grep -c the-daemons-key /proc/keys)']`
	wantText(c, c.Allowed("tools: {t: {"+count+"}}", "agentctl call t"), "keys=0")
	wantText(c, c.Allowed(credentialsPolicy(c, "ok.test", count), credentialsCurl+"$URL/credentials/"), "KEYS=0")
}
