package importer

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// project is a home folder with a workspace, both real.
type project struct {
	*testing.T
	site policy.Site
}

func newProject(t *testing.T) project {
	home := glob.Resolve(t.TempDir())
	return project{t, policy.Site{Workspace: home + "/ws", Home: home, AccountHome: home, UID: 1000}}
}

func (p project) dirs() Dirs {
	return Dirs{Claude: p.site.Home + "/.claude", Fence: p.site.Home + "/.config/fence"}
}

func (p project) write(name, text string) string {
	p.Helper()
	name = filepath.Join(p.site.Workspace, name)
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		p.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		p.Fatal(err)
	}
	return name
}

// want imports a file. rights has "rw", "r" or "" for each path, relative to the workspace.
func (p project) want(file string, rights map[string]string) *policy.Policy {
	p.Helper()
	yaml, _, err := File(file, p.site, p.dirs())
	if err != nil {
		p.Fatal(err)
	}
	compiled := loadAt(p.T, yaml, p.site)
	for name, want := range rights {
		got := ""
		for _, op := range []policy.Op{policy.Read, policy.Write} {
			if compiled.File(op, filepath.Join(p.site.Workspace, name)).Allowed {
				got += string(op[0])
			}
		}
		if got != want {
			p.Errorf("%s has the rights %q, want %q", name, got, want)
		}
	}
	if p.Failed() {
		p.Log(yaml)
	}
	return compiled
}

func TestDeniedRules(t *testing.T) {
	for rules, rights := range map[string]map[string]string{
		"Read(secrets/**)":               {"secrets/k": "", "a/b/secrets/k": "", "a/secrets2": "rw"},
		"Read(./secrets/**); Read(./k)":  {"a/secrets/k": "", "a/k": ""},
		"Edit(db/**); Edit(out/)":        {"a/db/x": "r", "a/out/x": "r"},
		"Read(/top/**); Read(a/b/**)":    {"top/k": "", "x/top/k": "rw", "a/b/k": "", "x/a/b/k": "rw"},
		`Read(\[1\] a/**); Read(\!b)`:    {"[1] a/k": "", "!b": "", "1 a/k": "rw"},
		`Read(k ); Read(l\ ); Read(~$*)`: {"k": "", "l ": "", "a/~$x": ""},
		"Read(k[[:digit:]]); Read(l[é])": {"k1": "", "lé": ""},
		"Read([2024-06] a); Read(b[)":    {"[2024-06] a": "", "b[": ""},

		"Read(.env.*); Read(!.env.example)": {".env.example": "rw", "a/.env.example": "rw", ".env.local": "",
			"!.env.example": "rw"},
		"Read(*.key); Read(!test*.key)": {"a/test1.key": "rw", "a/real.key": ""},
		"Edit(*.lock); Edit(!a.lock)":   {"a.lock": "rw", "b.lock": "r"},
		// What a negation does not reach.
		"Read(!k); Read(k)":                      {"k": ""},
		"Read(k*); Read(!k); Read(?)":            {"k": ""},
		"Read(/k); Read(~/ws/l); Read(!?)":       {"k": "", "l": ""},
		"Read(*.key); Read(!public)":             {"public/a.key": ""},
		"Read(secrets/**); Read(*.k); Read(!*k)": {"secrets/a.k": "", "a.k": "rw"},
		"Edit(k); Read(k*); Read(!k)":            {"k": ""},
		"Read(k); Edit(!k)":                      {"k": ""},
		"Edit(*.json); Edit(!*.json)": {"a.json": "rw", ".mcp.json": "r",
			".claude/scheduled_tasks.json": "r"},
	} {
		t.Run(rules, func(t *testing.T) {
			p := newProject(t)
			for name := range rights {
				p.write(name, "")
			}
			list, err := json.Marshal(strings.Split(rules, "; "))
			if err != nil {
				t.Fatal(err)
			}
			p.want(p.write(".claude/settings.json", `{"permissions": {"deny": `+string(list)+`}}`), rights)
		})
	}
}

func TestOtherDenialsAreKept(t *testing.T) {
	for name, row := range map[string]struct {
		settings string
		rights   map[string]string
	}{
		"** inside a name": {
			`{"sandbox": {"filesystem": {"denyRead": ["**.pem"], "denyWrite": ["a**m**z"]}}}`,
			map[string]string{"k.pem": "", "x/y/k.pem": "", "ab/c/mz": "r", "am/z": "r", "b/z": "rw"},
		},
		"allowRead reopens no rule": {
			`{"permissions": {"deny": ["Read(/d)"]}, "sandbox": {"filesystem": {"allowRead": ["d/pub"]}}}`,
			map[string]string{"d/pub/k": ""},
		},
		"allowRead lifts no default": {
			`{"sandbox": {"filesystem": {"denyRead": ["refs"], "allowRead": ["refs/a"]}}}`,
			map[string]string{"refs/a": ""},
		},
		"a closed home": {
			`{"sandbox": {"filesystem": {"denyRead": ["~"], "allowRead": [".", "~/.nvm"]}}}`,
			map[string]string{"a": "rw", "../.nvm/a": "r", "../.gitconfig": "", "../bin/a": ""},
		},
		"the settings' own folder": {
			`{"permissions": {"deny": ["Read(/k)"]}}`,
			map[string]string{"k": "", "ci/k": "", "a/k": "rw"},
		},
		"a negated file that is missing": {
			`{"permissions": {"deny": ["Read(*.env)", "Read(!sample.env)"]}}`,
			map[string]string{"sample.env": "rw", "a.env": ""},
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t)
			p.want(p.write("ci/settings.json", row.settings), row.rights)
		})
	}
}

func TestADeniedLinkHidesItsTarget(t *testing.T) {
	p := newProject(t)
	if err := os.Symlink(p.write("config/local", ""), p.site.Workspace+"/.env"); err != nil {
		t.Fatal(err)
	}
	p.want(p.write("settings.json", `{"permissions": {"deny": ["Read(.env)"]}}`), map[string]string{"config/local": ""})
}

func TestDenyingEveryHostDeniesAddresses(t *testing.T) {
	p := newProject(t)
	file := p.write("srt.json", `{"network": {"allowedDomains": ["192.0.2.1", "[2001:db8::1]"],
		"deniedDomains": ["*:22"]}}`)
	compiled := p.want(file, nil)
	for target, want := range map[string]bool{"192.0.2.1:22": false, "[2001:db8::1]:22": false, "192.0.2.1:80": true} {
		if d, err := compiled.Target(target); err != nil || d.Allowed != want {
			t.Errorf("%s: allowed is %v (%v)", target, d.Allowed, err)
		}
	}
}

func TestAClosedHomeHidesTheToolsSettings(t *testing.T) {
	p := newProject(t)
	p.write("../.gitconfig", "[user]\nname = a\n")
	p.write("../.config/pip/pip.conf", "[global]\npassword = a\n")
	file := p.write("settings.json", `{"sandbox": {"filesystem": {"denyRead": ["~"], "allowRead": ["."]}}}`)
	p.want(file, map[string]string{"../.gitconfig": "", "../.config/pip/pip.conf": "", "a": "rw"})
}

func TestTheSettingsOfAProjectAbove(t *testing.T) {
	p := newProject(t)
	file := p.write("../top/.claude/settings.json", `{"permissions": {"additionalDirectories": ["~/top"],
		"deny": ["Read(/k)"]}, "sandbox": {"filesystem": {"denyWrite": ["db"]}}}`)
	p.want(file, map[string]string{"../top/a": "rw", "../top/k": "", "../top/db": "r", "k": "", "db": "r"})
}
