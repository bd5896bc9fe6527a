//go:build e2e

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

// auditText returns the whole lines of a daemon's log, straight from its files.
func auditText(c *harness.Case, d *rig.Daemon) (text string) {
	c.Helper()
	files, err := filepath.Glob(d.State + "/audit/*.jsonl")
	c.Must(err)
	for _, file := range files {
		data, err := os.ReadFile(file)
		c.Must(err)
		text += string(data)
	}
	return text[:strings.LastIndex(text, "\n")+1]
}

func TestEventsFieldsAndChain(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	start := time.Now().Add(-time.Second)
	pids := c.Refused("", "echo $$ $PPID; exec cat ../.ssh/id_ed25519").Out
	log := auditText(c, harness.Rig.Daemon) // no request has flushed it since run returned
	e := c.Denied(audit.File, "id_ed25519")
	host, _ := os.Hostname()
	if e.V != 1 || e.Host != host || e.Time.Before(start) || e.Time.After(time.Now().Add(time.Second)) ||
		e.Sandbox.Name != c.Sandbox ||
		e.Op != "read" || e.Target != c.Home+"/.ssh/id_ed25519" || !strings.Contains(e.Rule, "ssh") || e.Reason == "" ||
		e.Layer == "" || e.Count != 1 ||
		pids != fmt.Sprintf("started\n%d %d\n", e.Process.PID, e.Process.PPID) || e.Process.UID != rig.UID ||
		filepath.Base(e.Process.Exe) != "cat" {
		t.Errorf("the event of %q is %+v", pids, e)
	}
	lines := probeLines(c.OK(c.Ctl("events", "--sandbox", e.Sandbox.ID, "--json")))
	wantText(c, log, lines...)
	wantText(c, lines[0], `"kind":"sandbox","op":"start"`)
	wantText(c, lines[len(lines)-1], `"kind":"sandbox","op":"end"`)
	wantText(c, strings.Join(lines, "\n"), `"kind":"exec","op":"exec","verdict":"allow","target":"`+e.Process.Exe)

	prev := ""
	for i, line := range probeLines(log) {
		var e audit.Event
		c.Must(json.Unmarshal([]byte(line), &e))
		if e.Seq != uint64(i+1) || e.Prev != prev {
			t.Fatalf("the chain breaks at line %d: %s", i+1, line)
		}
		prev = fmt.Sprintf("%x", sha256.Sum256([]byte(line)))
	}
}

func TestEventsFoldAndFilter(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Allowed("", `i=0; while [ $((i += 1)) -le 500 ]; do true <../notes.txt || :; done 2>/dev/null; `+
		`! getent hosts unlisted.test`)
	events := func(filter ...string) []audit.Event {
		return harness.Rows[audit.Event](c, append([]string{"events", "--sandbox", c.Sandbox}, filter...)...)
	}
	reads, total := events("--grep", "/notes.txt", "--denied"), uint64(0)
	for _, e := range reads {
		total += e.Count
	}
	if total != 500 || len(reads) == 500 {
		t.Errorf("500 denials became %d records that count %d", len(reads), total)
	}
	for sandbox, unknown := range map[string]bool{c.Sandbox: false, "mistyped": true} {
		r := c.Do(c.Ctl("events", "--sandbox", sandbox, "--kind", "limit"))
		if r.Out != "" || strings.Contains(r.Err, "no sandbox") != unknown {
			t.Errorf("%s: %+v", sandbox, r)
		}
	}
	all := events()
	middle := all[len(all)/2].Time
	for filter, keep := range map[string]func(audit.Event) bool{
		"--denied":   func(e audit.Event) bool { return e.Verdict == audit.Deny },
		"--kind=dns": func(e audit.Event) bool { return e.Kind == audit.DNS },
		"--since=1d": func(audit.Event) bool { return true },
		"--since=" + middle.Format(time.RFC3339Nano): func(e audit.Event) bool { return !e.Time.Before(middle) },
	} {
		want := slices.DeleteFunc(slices.Clone(all), func(e audit.Event) bool { return !keep(e) })
		if got := events(filter); len(want) == 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %d events, want %d", filter, len(got), len(want))
		}
	}
}

func TestEventsFollow(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	shell := c.Shell("")
	shell.Succeeds("true 2>&- <../notes.txt")
	follower := startLineFeed(c, c.Ctl("events", "-f", "--denied", "--kind", "file", "--sandbox", c.Sandbox))
	wantText(c, follower.next(), c.Sandbox, "deny", "notes.txt")
	shell.Succeeds("true 2>&- <../.ssh/id_ed25519")
	wantText(c, follower.next(), "id_ed25519")

	terminal := startOnTTY(c, c.Command("env", "TERM=xterm", "agentctl", "events", "--sandbox", c.Sandbox))
	terminal.press("", "\x1b[1;31mdeny")
}

func TestEventsWithHostileText(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	const name = "a\n{\"v\":1}\r\x1b[2J\u009b\u202e\xffz"
	summary := c.Refused("", "cat "+harness.Quote(c.Write("../"+name, ""))+" 2>/dev/null").Err
	for what, out := range map[string]string{
		"the summary": summary,
		"the text":    c.OK(c.Ctl("events", "--sandbox", c.Sandbox)),
		"the JSON":    c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--json")),
	} {
		raw := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
		if !strings.Contains(out, "[2J") || !utf8.ValidString(out) || strings.ContainsFunc(out, raw) ||
			strings.Contains(out, "\n{\"v\":1}") {
			t.Errorf("%s is %q", what, out)
		}
	}
	c.Denied(audit.File, "a\n{\"v\":1}\r\x1b[2J")
}

func TestEventsHoldNoSecrets(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	const mark = "s3cr3tm4rk"
	token := "ghp_" + strings.Repeat(mark, 4)
	c.Write("../"+token, "")
	c.Env = append(c.Env, "KEPT_TOKEN="+mark)
	r := c.Refused("env: {keep: [KEPT_TOKEN]}", fmt.Sprintf(
		"/bin/true visible --password %[1]s --api-key=%[1]s 'Authorization: Basic %[1]s' "+
			"https://u:%[1]s@ok.test/; cat ../%s 2>&-", mark, token))
	if len(c.Events(audit.Exec, audit.Allow, "true")) != 1 || c.Denied(audit.File, c.Home).Target != c.Home+"/***" {
		t.Errorf("the events are:\n%s", c.OK(c.Ctl("events", "--sandbox", c.Sandbox)))
	}
	for line := range strings.Lines(r.Err + auditText(c, harness.Rig.Daemon)) {
		if strings.Contains(line, mark) {
			t.Errorf("a secret got out: %s", line)
		}
	}
}
