package state

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/daemon/engine"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/policy"
	"github.com/agentd/agentd/test/golden"
)

// Upgrades meet state folders like this one, so it is never edited to fit the code. One sandbox was
// launched, and the other attached and caught in the middle of a change.
var versionOne = &Folder{Dir: "testdata/v1"}

const launched, attached = "rj7zzd5gm2", "aoe7bzfhyj"

func TestVersionOneKeepsLoading(t *testing.T) {
	for id, want := range map[string]engine.Name{launched: engine.Landlock, attached: engine.LSM} {
		r, err := versionOne.Load(id)
		if err != nil {
			t.Fatal(err)
		}
		if r.Engine != want || r.Plan.TrapFiles != (want == engine.Landlock) {
			t.Errorf("%s has the engine %q, and the plan %+v", id, r.Engine, r.Plan)
		}
		// The rest comes out as it was stored, but for what the migration has moved.
		type plan struct {
			broker.Plan
			LSM bool `json:"lsm"`
		}
		type change struct {
			*Change
			Hidden bool   `json:"hidden"`
			Origin string `json:"origin"`
		}
		golden.Whole(t, versionOne.record(id), struct {
			Record
			Plan   plan   `json:"plan"`
			Hidden bool   `json:"hidden"`
			Change change `json:"change"`
		}{r, plan{r.Plan, r.Engine == engine.LSM}, r.Plan.Hidden, change{Change: r.Change, Hidden: r.Plan.Hidden}})
	}
}

func TestAMigratedRecordIsSavedWhole(t *testing.T) {
	text, err := os.ReadFile(versionOne.record(attached))
	if err != nil {
		t.Fatal(err)
	}
	// It becomes a reload, whose event that format did not word until the end.
	text = bytes.Replace(text, []byte(`"op": "grant"`), []byte(`"op": ""`), 1)
	text = bytes.Replace(text, []byte(`"origin": ""`), []byte(`"origin": "base, default"`), 1)
	folder := &Folder{Dir: t.TempDir()}
	err = errors.Join(os.MkdirAll(folder.Sandbox(attached), 0o700), os.WriteFile(folder.record(attached), text, 0o600))
	if err != nil {
		t.Fatal(err)
	}
	migrated, err := folder.Load(attached)
	if err != nil {
		t.Fatal(err)
	}
	if c := migrated.Change; c.Op != "reload" ||
		c.Reason != "User 1500 replaced the policy. It comes from base, default." {
		t.Errorf("the change is %s: %s", c.Op, c.Reason)
	}
	if err := folder.Save(&migrated); err != nil {
		t.Fatal(err)
	}
	again, err := folder.Load(attached)
	if err != nil || again.Format != format || !reflect.DeepEqual(again, migrated) {
		t.Errorf("it comes back as %+v: %v", again, err)
	}
}

func TestVersionOneKeepsItsMeaning(t *testing.T) {
	r, err := versionOne.Load(launched)
	if err != nil {
		t.Fatal(err)
	}
	p, err := policy.Compile(r.Rules)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{
		"a": true, "customers/a": false, "a/.env": false, "deploy/a": true, "deploy/b": false,
	} {
		if p.File(policy.Write, r.Workspace+"/"+name).Allowed != want {
			t.Errorf("the policy decides differently on %s", name)
		}
	}
	if !p.Lookup("late.example.com").Allowed || p.Lookup("example.com").Allowed || p.Syscall("acct").Allowed {
		t.Error("the policy decides differently")
	}

	// This format has no roles. A reload must keep agentd's own guards all the same.
	const startedWith = "../../../policy/testdata/v1/"
	text, unread := os.ReadFile(startedWith + "policy.yaml")
	team, unreadToo := os.ReadFile(startedWith + "team.yaml")
	next, err := policy.Parse(&policy.Spec{Policy: "/nowhere/policy.yaml", Files: map[string]string{
		"/nowhere/policy.yaml": strings.Replace(string(text), "write: [., ", "write: [/, ", 1),
		"/nowhere/team.yaml":   string(team),
	}}, nil)
	err = errors.Join(unread, unreadToo, err)
	if err == nil {
		next, _, err = p.Reload(next, r.Digests, r.Site)
	}
	if err == nil {
		p, err = policy.Compile(next)
	}
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{
		"/home/dev/a": true, "/home/dev/token": false, "/home/dev/policies/team.yaml": false, "/usr/bin/echo": false,
	} {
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
		s := &Folder{Dir: t.TempDir()}
		dir := s.Sandbox(launched)
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(s.record(launched), row.text, 0o600)); err != nil {
			t.Fatal(err)
		}
		if _, err := s.Load(launched); err == nil || errors.Is(err, ErrNewerFormat) != row.newer {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
