package sandbox

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/golden"
)

// Upgrades meet state folders like this one, so it is never edited to fit the code. One sandbox was
// launched, and the other attached and caught in the middle of a change.
var versionOne = &state{dir: "testdata/v1"}

const launched, attached = "rj7zzd5gm2", "aoe7bzfhyj"

func TestVersionOneKeepsLoading(t *testing.T) {
	for _, id := range []string{launched, attached} {
		r, err := versionOne.load(id)
		if err != nil {
			t.Fatal(err)
		}
		golden.Whole(t, versionOne.record(id), r)
	}
	s := &Sandbox{record: record{ID: launched}, m: &Manager{state: versionOne}}
	s.loadRequests()
	golden.Whole(t, s.requestsFile(), s.asks.list)
}

func TestVersionOneKeepsItsMeaning(t *testing.T) {
	r, err := versionOne.load(launched)
	if err != nil {
		t.Fatal(err)
	}
	p, err := policy.Compile(r.Rules)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"a": true, "customers/a": false, "a/.env": false, "deploy/a": true, "deploy/b": false} {
		if p.File(policy.Write, r.Workspace+"/"+name).Allowed != want {
			t.Errorf("the policy decides differently on %s", name)
		}
	}
	if !p.Lookup("late.example.com").Allowed || p.Lookup("example.com").Allowed || p.Syscall("acct").Allowed {
		t.Error("the policy decides differently")
	}

	// A reload tells agentd's own guards by their wording, and must keep them.
	const startedWith = "../../../policy/testdata/v1/"
	text, unread := os.ReadFile(startedWith + "policy.yaml")
	team, unreadToo := os.ReadFile(startedWith + "team.yaml")
	next, err := policy.Parse(&policy.Request{Policy: "/nowhere/policy.yaml", Files: map[string]string{
		"/nowhere/policy.yaml": strings.Replace(string(text), "write: [., ", "write: [/, ", 1), "/nowhere/team.yaml": string(team),
	}}, nil)
	if err = errors.Join(unread, unreadToo, err); err == nil {
		next, _, err = p.Reload(next, r.Digests, r.Site)
	}
	if err == nil {
		p, err = policy.Compile(next)
	}
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"/home/dev/a": true, "/home/dev/token": false, "/home/dev/policies/team.yaml": false, "/usr/bin/echo": false} {
		if p.File(policy.Write, name).Allowed != want {
			t.Errorf("after a reload, the policy decides differently on %s", name)
		}
	}
}

func TestUnreadableRecords(t *testing.T) {
	text, err := os.ReadFile(versionOne.record(launched))
	if err != nil {
		t.Fatal(err)
	}
	for name, row := range map[string]struct {
		text  []byte
		newer bool
	}{
		"newer":              {bytes.Replace(text, []byte(`"format": 1`), []byte(`"format": 999`), 1), true},
		"newer, and retyped": {[]byte(`{"owner": "dev", "format": 999}`), true},
		"cut short":          {text[:len(text)/2], false},
		"without a site":     {bytes.Replace(text, []byte(`"site"`), []byte(`"other"`), 1), false},
		"without a policy":   {[]byte(`{"format": 1, "id": "` + launched + `"}`), false},
	} {
		s := &state{dir: t.TempDir()}
		dir := s.sandbox(launched)
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(s.record(launched), row.text, 0o600)); err != nil {
			t.Fatal(err)
		}
		if _, err := s.load(launched); err == nil || errors.Is(err, errNewerFormat) != row.newer {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
