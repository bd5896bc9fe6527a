//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

func TestLogVerify(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, root := harness.UserOf(t, d, rig.UID), harness.UserOf(t, d, 0)
	c.Must(d.Start())
	c.Refused("", "cat ../notes.txt")
	_, anchor, _ := strings.Cut(strings.TrimSpace(c.OK(c.Ctl("audit", "verify"))), "Anchor: ")

	d.Stop(syscall.SIGKILL)
	dir := d.State + "/audit"
	files, _ := filepath.Glob(dir + "/*.jsonl")
	whole := auditText(c, d)
	c.Must(os.WriteFile(files[0], []byte(whole+`{"v":1,"se`+"\x00\x00\x00"), 0o600))
	wantText(c, root.OK(root.Ctl("audit", "verify", dir)), "incomplete")
	c.Must(d.Start())
	wantText(c, c.OK(c.Ctl("events", "--kind", "daemon")), "recover", "13 bytes")
	c.OK(c.Ctl("audit", "verify", "--anchor", anchor))
	wrongAnchor := "1:" + strings.Repeat("0", 64)
	if r := c.Do(c.Ctl("audit", "verify", "--anchor", wrongAnchor)); !strings.Contains(r.Err,
		"record 1 does not match") {
		t.Errorf("a wrong anchor gave %+v", r)
	}

	d.Stop(syscall.SIGTERM)
	whole = auditText(c, d)
	c.Must(os.WriteFile(files[0], []byte(strings.Replace(whole, `"verdict":"deny"`, `"verdict":"info"`, 1)), 0o600))
	seq := strings.Count(whole[:strings.Index(whole, `"verdict":"deny"`)], "\n") + 1
	for want, args := range map[string][]string{
		fmt.Sprintf("1 agentctl: %s:%d: record %[2]d was changed", files[0], seq): {"verify", dir},
		"1 agentctl: " + root.Workspace + " holds no records":                     {"verify", root.Workspace},
		"1 agentctl: cannot reach agentd":                                         {"verify"},
		"2 agentctl: --anchor":                                                    {"verify", "--anchor", "12"},
		"2 agentctl: write agentctl audit verify":                                 {"check"},
	} {
		r := root.Do(root.Ctl(append([]string{"audit"}, args...)...))
		wantText(c, fmt.Sprint(r.Status, " ", r.Err), want)
	}
}

func TestLogOnAFullDisk(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c, dir := harness.UserOf(t, d, rig.UID), d.State+"/audit"
	c.Must(errors.Join(os.MkdirAll(dir, 0o755), unix.Mount("log", dir, "tmpfs", 0, "size=256k,mode=700")))
	t.Cleanup(func() { c.Must(unix.Unmount(dir, unix.MNT_DETACH)) })
	c.Must(d.Start())
	c.Write("kept/file", "")
	c.Plain("mkdir kept/0")
	shell := c.Shell("files: {protect: [./kept]}\nnetwork: {allow: [ok.test]}\naudit: {allowed: []}")
	tally := func() (recorded, lost uint64) {
		c.OK(c.Ctl("events", "--kind", "daemon")) // which flushes
		for line := range strings.Lines(auditText(c, d)) {
			var e audit.Event
			c.Must(json.Unmarshal([]byte(line), &e))
			if e.Op == "lost" {
				lost += e.Count
			} else {
				recorded += e.Count
			}
		}
		return recorded, lost
	}
	before, _ := tally()
	if err := os.WriteFile(dir+"/filler", make([]byte, 1<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}

	// Builtins alone, so that nothing else raises an event.
	if !shell.Succeeds(`i=0; while [ $((i += 1)) -le 1000 ] && ! true 2>&- >kept/new$i; do :; done; [ $i = 1001 ]`) {
		t.Fatal("a write was not refused")
	}
	tally()
	// The count outlasts the daemon, and the next one starts on the full disk.
	d.Stop(syscall.SIGKILL)
	c.Must(d.Start())
	tally()
	c.Must(os.Remove(dir + "/filler"))
	const restart = 3 // start, recover and adopt
	if recorded, lost := tally(); lost < 900 || recorded-before+lost != 1000+restart {
		t.Errorf("%d events are recorded and %d lost", recorded-before, lost)
	}
	c.OK(c.Ctl("audit", "verify"))

	_ = os.WriteFile(dir+"/filler", make([]byte, 1<<20), 0o600) // full again
	if !shell.Succeeds(`for i in $(seq 30); do true 2>&- >kept/new$i; done; ` +
		`curl -sS https://ok.test/ && ! curl -sS https://no.test/`) {
		t.Error("the network rules do not hold on a full disk")
	}
}
