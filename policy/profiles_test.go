package policy

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestProfiles(t *testing.T) {
	for profile, want := range map[string]map[string]string{
		"base":    {"/nowhere/ws/a": "rwd", "/tmp/a": "", "/nowhere/private/a": ""},
		"default": {"/nowhere/ws/a": "rwd", "/tmp/a": "rwd", "/nowhere/home/.cache/go-build/a": "rwd"},
		"strict": {"/nowhere/ws/a": "rwd", "/tmp/a": "", "/nowhere/home/.cache/go-build/a": "",
			"/nowhere/private/a": "rwd"},
		"review": {"/nowhere/ws/a": "r", "/tmp/a": "rwd"},
	} {
		t.Run(profile, func(t *testing.T) {
			p := mustLoad(t, &Spec{Profile: profile}, nowhere)
			wantRights(t, p, "/", want)
			wantRights(t, p, "/", map[string]string{
				"/usr/bin/a":                            "r",
				"/dev/null":                             "rwd",
				"/run/docker.sock":                      "",
				"/nowhere/ws/.vscode/a":                 "r",
				"/nowhere/home/a":                       "",
				"/nowhere/home/.ssh/a":                  "",
				"/nowhere/home/.cargo/bin/a":            "r",
				"/nowhere/home/.cargo/credentials.toml": "",
			})
			if p.Lookup("example.com").Allowed || p.Syscall("unshare").Allowed || !p.Syscall("read").Allowed {
				t.Error("wrong verdict on hosts or system calls")
			}
			rules, err := Parse(&Spec{Profile: profile}, nil)
			must(t, err)
			if rules.NeedsPrivate() != (profile == "strict") {
				t.Errorf("NeedsPrivate = %t", rules.NeedsPrivate())
			}
		})
	}
}

// A file hidden inside a readable tree would make an enforcer trap every read.
func TestProfilesHideNothingInsideReadableTrees(t *testing.T) {
	for _, profile := range Profiles() {
		p := mustLoad(t, &Spec{Profile: profile}, nowhere)
		for _, rule := range p.List {
			if rule.Kind != FilesRead && rule.Kind != FilesWrite {
				continue
			}
			if name := strings.ReplaceAll(rule.Pattern, "*", "1"); !p.Throughout(Read, name) {
				t.Errorf("%s: something is denied beneath %s, which %s allows", profile, name, rule.Name)
			}
		}
	}
	root := nowhere
	root.UID = 0
	if p := mustLoad(t, &Spec{}, root); p.Throughout(Read, "/etc") || p.File(Read, "/etc/shadow").Allowed {
		t.Error("root can read all of /etc")
	}
}

func TestNamedProfileAndFlags(t *testing.T) {
	r := request("version: 1\nsyscalls: {allow: [keyctl, uname], deny: [uname]}", "profiles/team.yml",
		"version: 1\nfiles: {protect: [a]}")
	r.Profile, r.ProfileDirs = "team", []string{"/nowhere/none", "/nowhere/profiles"}
	r.AllowRead, r.AllowWrite = []string{"~/data", "~/.ssh"}, []string{"~/out"}
	r.AllowHost = []string{"a.example"}
	p := mustLoad(t, r, nowhere)
	wantRights(t, p, "/nowhere",
		map[string]string{"ws/a": "r", "ws/b": "rwd", "home/data": "r", "home/out": "rwd", "home/.ssh": ""})
	if denied := p.DeniedSyscalls(); !p.Lookup("a.example").Allowed || slices.Contains(denied, "keyctl") ||
		!slices.Contains(denied, "uname") {
		t.Errorf("a.example is %t and %v are denied", p.Lookup("a.example").Allowed, denied)
	}
}

func TestBoundRulesSurviveJSON(t *testing.T) {
	p := mustLoad(t, &Spec{Profile: "strict"}, nowhere)
	again, err := Compile(stored(t, p.Rules))
	must(t, err)
	if !reflect.DeepEqual(again.Rules, p.Rules) {
		t.Error("the rules differ once they have been stored")
	}
}
