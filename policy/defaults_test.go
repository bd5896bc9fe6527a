package policy

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func withDefaults(t *testing.T, r *Spec, text string) *Policy {
	t.Helper()
	file := t.TempDir() + "/defaults.yaml"
	write(t, file, "version: 1\n"+text)
	var err error
	r.Defaults, err = ReadDefaults(file)
	must(t, err)
	return mustLoad(t, r, nowhere)
}

func TestDefaultsLieBetweenBaseAndTheUser(t *testing.T) {
	const defaults = `files: {read: [/nowhere/data], deny: [/nowhere/data/a, /nowhere/data/b], except: [./mine]}
env: {keep: [CORP_TOKEN, MY_ID], set: {A: defaults, B: defaults}}
limits: {cpu: 1, time: 1h}`
	p := withDefaults(t, request(`version: 1
files: {except: [/nowhere/data/a], deny: [./mine]}
env: {drop: [MY_ID], set: {A: user}}
limits: {cpu: 4}`), defaults)
	wantRights(t, p, "/nowhere", map[string]string{"data/a": "r", "data/b": "", "data/c": "r", "ws/mine": ""})
	env, _ := p.Environ([]string{"CORP_TOKEN=1", "OTHER_TOKEN=1", "MY_ID=1"})
	for entry, want := range map[string]bool{
		"CORP_TOKEN=1": true, "OTHER_TOKEN=1": false, "MY_ID=1": false, "A=user": true, "B=defaults": true,
	} {
		if slices.Contains(env, entry) != want {
			t.Errorf("%s should be set: %t", entry, want)
		}
	}
	rule := p.File(Read, "/nowhere/data/b").Rule
	if p.Limits != (Limits{CPU: 4, Time: time.Hour}) || rule.Role != RoleDefaults {
		t.Errorf("got %+v, and the rule %+v", p.Limits, rule)
	}
}

func TestDefaultsWidenNoProfile(t *testing.T) {
	p := withDefaults(t, &Spec{Profile: "strict"}, "grants: all")
	if p.Grants() != GrantsNone || p.File(Write, "/var/tmp/a").Allowed {
		t.Errorf("strict has grants: %s, or default's folders", p.Grants())
	}
	if withDefaults(t, request(bare), "").File(Read, "/usr").Allowed {
		t.Error("the defaults have brought in a profile")
	}
}

func TestUserCannotSendOtherDefaults(t *testing.T) {
	r := request(bare)
	r.Defaults = request("version: 1\nnetwork: {deny: [a.example]}") // under the same name
	if !mustLoad(t, r, nowhere).Denies("a.example") {
		t.Error("the user's file has taken the place of the defaults")
	}
}

func TestProfileShadowsNoAdministrators(t *testing.T) {
	const mine, theirs = "home/team.yml", "etc/team.yaml"
	parse := func(files ...string) error {
		r := request("version: 1\nextends: [team]", files...)
		r.ProfileDirs = []string{"/nowhere/home", "/nowhere/etc"}
		_, err := Parse(r, nil)
		return err
	}
	must(t, parse(mine, bare))
	must(t, parse(theirs, bare))
	wantError(t, parse(mine, bare, theirs, bare), policyFile+":2: ",
		"both /nowhere/home/team.yml and the administrator's /nowhere/etc/team.yaml")
}

func TestProfileShadowsNoAdministratorsThatCannotBeRead(t *testing.T) {
	mine, theirs := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(mine+"/team.yaml", []byte(bare), 0o600))
	read := func() error {
		return (&Spec{Profiles: []string{"team"}, ProfileDirs: []string{mine, theirs}}).ReadFiles()
	}
	must(t, read())
	must(t, os.Mkdir(theirs+"/team.yaml", 0o700))
	if err := read(); err == nil || !strings.Contains(err.Error(), "the administrator's") {
		t.Errorf("got %v", err)
	}
}
