package policy

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"
)

const sharesTmp = bare + "files:\n  scratch: [../tmp]\n"

// sharedTree is tree, for a sandbox without a view that starts after the entries were made.
func sharedTree(t *testing.T, entries ...string) (tmp string, site Site) {
	t.Helper()
	root, site := tree(t, append(entries, "tmp/")...)
	site.View = ViewShared
	site.Since = time.Now()
	site.UID = uint32(os.Getuid())
	time.Sleep(20 * time.Millisecond) // a file's clock may be a tick behind
	return root + "/tmp", site
}

// readBack returns a policy as a broker or the next daemon has it.
func readBack(t *testing.T, p *Policy) *Policy {
	t.Helper()
	text, err := json.Marshal(p.Rules)
	must(t, err)
	var rules Rules
	must(t, json.Unmarshal(text, &rules))
	p, err = Compile(&rules)
	must(t, err)
	return p
}

func TestOlderEntriesAreLeftOut(t *testing.T) {
	tmp, site := sharedTree(t, "tmp/old", "tmp/folder/file", "tmp/way/ws/file", "tmp/way/beside", "tmp/read",
		"tmp/a.log", "tmp/socket", "tmp/held/in", "tmp/held/out", "tmp/held/other", "tmp/*", "tmp/{a,b}", "tmp/[c]",
		"tmp/\xff", "tmp/d\x80\n", `tmp/e\`, `tmp/"f"`)
	write(t, tmp+"/newer", "")
	site.Held = []HeldFile{{Path: tmp + "/held/in"}, {Path: tmp + "/held/out", Writing: true}}
	p := mustLoad(t, request(sharesTmp+`  read: [../tmp/read, "../tmp/*.log"]
  write: [../tmp/way/ws]
sockets: {allow: [../tmp/socket]}`), site)
	wantRights(t, readBack(t, p), tmp, map[string]string{
		".": "rwd", "newer": "rwd", "missing": "rwd", "old": "", "folder": "", "folder/file": "", "folder/new": "",
		"way": "rwd", "way/ws/file": "rwd", "way/beside": "", "way/new": "rwd", "read": "r", "a.log": "r",
		"socket": "c", "held/in": "r", "held/out": "rwd", "held/other": "",
		"*": "", "{a,b}": "", "[c]": "", "\xff": "", "d\x80\n": "", `e\`: "", `"f"`: "",
		"a": "rwd", "c": "rwd", "\xfe": "rwd", "\ufffd": "rwd",
	})
	if d := p.File(Delete, tmp+"/old"); d.Rule.Kind != FilesOlder || !strings.Contains(d.Rule.Reason, "--allow-write") {
		t.Errorf("the refusal is by %+v", d.Rule)
	}
	if p.Link(tmp+"/old", tmp+"/new", 0).Allowed || p.Rename(tmp+"/way", tmp+"/new", fs.ModeDir).Allowed {
		t.Error("an older entry can get another name")
	}
	if !p.Rename(tmp+"/one", tmp+"/two", fs.ModeDir).Allowed {
		t.Error("a new folder cannot be renamed")
	}
}

func TestOlderEntriesThroughGrantsAndReloads(t *testing.T) {
	tmp, site := sharedTree(t, "tmp/old", "tmp/granted/file", "tmp/replaced", "tmp/named", "tmp/held", "ws/moved")
	site.Held = []HeldFile{{Path: tmp + "/held"}}
	first := request(sharesTmp + "  read: [../tmp/named]")
	written, err := Parse(first, nil)
	must(t, err)
	p := readBack(t, mustLoad(t, first, site))
	site.Held = nil

	p, err = p.Grant(Grant{Write: []string{tmp + "/granted"}}, site, time.Time{})
	must(t, err)
	wantRights(t, p, tmp, map[string]string{"granted/file": "rwd", "old": "", "named": "r"})

	must(t, os.Rename(site.Workspace+"/moved", tmp+"/moved"))
	write(t, tmp+"/saved", "")
	must(t, os.Rename(tmp+"/saved", tmp+"/replaced"))
	next, err := Parse(request(sharesTmp), nil)
	must(t, err)
	rules, _, err := p.Reload(next, written.Digests(), site)
	must(t, err)
	reloaded, err := Compile(rules)
	must(t, err)
	wantRights(t, reloaded, tmp, map[string]string{
		"old": "", "granted/file": "", "replaced": "", "named": "", "held": "r", "moved": "rwd",
	})
	if gain := reloaded.Gain(p); gain != "" {
		t.Errorf("the reload %s", gain)
	}
}

func TestAnEarlierVersionsSandboxKeepsAllOfAScratchFolder(t *testing.T) {
	tmp, site := sharedTree(t, "tmp/old")
	site.View, site.Since = "", time.Time{}
	wantRights(t, mustLoad(t, request(sharesTmp), site), tmp, map[string]string{"old": "rwd"})
}

func TestTooManyOlderEntries(t *testing.T) {
	tmp, site := sharedTree(t, "tmp/first")
	for i := range maxOlderEntries - 1 {
		must(t, os.Link(tmp+"/first", fmt.Sprintf("%s/tmp.%x", tmp, uint32(i)*2654435761)))
	}
	wantRights(t, mustLoad(t, request(sharesTmp), site), tmp, map[string]string{"tmp.0": "", "tmp.new": "rwd"})

	must(t, os.Link(tmp+"/first", tmp+"/last"))
	_, _, err := load(request(sharesTmp), nil, site)
	wantError(t, err, policyFile, "--allow-write "+tmp)
	wantRights(t, mustLoad(t, request(sharesTmp+"  write: [../tmp]"), site), tmp, map[string]string{"last": "rwd"})

	// Another user can do nothing with them anyway.
	must(t, os.Chmod(tmp+"/first", 0o600))
	must(t, os.Chmod(tmp, fs.ModeSticky|0o777))
	site.UID++
	if p := mustLoad(t, request(sharesTmp), site); !p.Throughout(Read, tmp) {
		t.Error("entries that their modes keep from the user are listed")
	}
}
