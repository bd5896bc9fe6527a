package importer

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

var site = policy.Site{Workspace: "/nowhere/home/ws", Home: "/nowhere/home", AccountHome: "/nowhere/home", UID: 1000}

func convert(t *testing.T, settings string, user bool) (yaml string, remarks []string, dir string, err error) {
	t.Helper()
	dir = glob.Resolve(t.TempDir())
	name, claudeDir := filepath.Join(dir, "settings.json"), "/nowhere/home/.claude"
	if err := os.WriteFile(name, []byte(settings), 0o644); err != nil {
		t.Fatal(err)
	}
	if user {
		claudeDir = dir
	}
	yaml, remarks, err = File(name, site, claudeDir)
	return yaml, remarks, dir, err
}

func load(t *testing.T, yaml string) *policy.Policy {
	t.Helper()
	return loadAt(t, yaml, site)
}

func loadAt(t *testing.T, yaml string, site policy.Site) *policy.Policy {
	t.Helper()
	rules, err := policy.Parse(&policy.Spec{Policy: "/p.yaml", Files: map[string]string{"/p.yaml": yaml}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	site.Private = "/nowhere/private"
	if rules, _, err = rules.Bind(site); err != nil {
		t.Fatal(err)
	}
	p, err := policy.Compile(rules)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestMeaningIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		settings         string
		user             bool
		allowed, refused string
		remarks          []string
	}{
		"srt": {
			settings: `{"network": {"allowedDomains": ["ok.test", "*.b.test:22", "*", "*.test", "[2001:db8::1]",
				"https://u.test"], "deniedDomains": ["x.b.test", "a b"],
				"deniedDomainReasons": {"x.b.test": "a: \"b\"\n"}, "allowUnixSockets": ["/s.sock"], "httpProxyPort": 1},
				"filesystem": {"allowWrite": ["./", "//out/**", "/g/*", "/{a,b}", ""],
				"denyWrite": ["db/", "**.pem"],
				"denyRead": ["/out/s", "a[", "$HOME/x"], "allowRead": ["/out/s/pub"]}, "later": {}}`,
			allowed: "connect ok.test:8080, connect a.b.test:22, connect [2001:db8::1]:1, write ./a, write /out/a, " +
				"write /{a,b}, read /out/s/pub/a",
			refused: "connect x.b.test:22, connect a.b.test:443, connect other.test, socket /s.sock, write /g/a, " +
				"write /a, write ./db/a, write ./k.pem, read /out/s/a, read ./a[, write /tmp/a, write ./.gitmodules",
			remarks: []string{
				`widen: network.allowedDomains "*"`, `widen: network.allowUnixSockets`,
				`widen: filesystem.allowWrite "/g/*"`, `Wider: network.deniedDomains "a b"`, "over: later",
				"over: network.httpProxyPort", "not expanded",
			},
		},
		"workspace not listed": {
			settings: `{"filesystem": {"allowWrite": ["/out"]}}`, allowed: "read ./a", refused: "write ./a",
		},
		"part of it listed": {
			settings: `{"filesystem": {"allowWrite": ["src"]}}`, remarks: []string{"Wider: filesystem.allowWrite"},
		},
		"home closed": {
			settings: `{"sandbox": {"filesystem": {"denyRead": ["~/"], "allowRead": ["."]}}}`,
			allowed:  "write ./a", refused: "read ~/a, write ./.vscode/a",
			remarks: []string{`Wider: sandbox.filesystem.denyRead "~/"`},
		},
		"a deny inside what is reopened": {
			settings: `{"filesystem": {"denyRead": ["/d", "/d/**/key"], "allowRead": ["/d/pub"]}}`,
			refused:  "read /d/pub/key", remarks: []string{"widen: filesystem.allowRead"},
		},
		"claude": {
			settings: `{"env": {"A": "hunter2"}, "sandbox": {"excludedCommands": ["docker"],
				"credentials": {"files": [{"path": "k", "mode": "mask", "extract": "x"}]}},
				"permissions": {"allow": ["Edit(//out/**)", "Edit(/sub)", "WebFetch(domain:ok.test)", "Edit"],
				"deny": ["Read(.env)", "Edit(/db)", "Bash(curl --password hunter2)"],
				"additionalDirectories": ["../lib"]}}`,
			allowed: "write ./a, write /out/a, write ~/lib/a, connect ok.test",
			refused: "write /sub, read ./a/.env, write ./db/a, read ./k",
			remarks: []string{
				"over: sandbox.excludedCommands", "over: sandbox.credentials.files[0].extract",
				"Wider: permissions.deny \"Bash(", "over: env", "not masked",
			},
		},
		"user settings": {
			settings: `{"sandbox": {"filesystem": {"allowWrite": ["out"], "denyRead": ["a"]}}}`, user: true,
			allowed: "write DIR/out/a, read ./a",
		},
		"utf-16": {
			settings: "\xff\xfe" + strings.Join(strings.Split(`{"sandbox":{}}`, ""), "\x00") + "\x00",
			allowed:  "write ./a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			yaml, remarks, dir, err := convert(t, c.settings, c.user)
			if err != nil {
				t.Fatal(err)
			}
			p := load(t, yaml)
			paths := strings.NewReplacer(" ./", " "+site.Workspace+"/", "~", site.Home, "DIR", dir)
			for want, list := range map[bool]string{true: c.allowed, false: c.refused} {
				for probe := range strings.SplitSeq(list, ", ") {
					op, target, ok := strings.Cut(paths.Replace(probe), " ")
					d := p.File(policy.Op(strings.Replace(op, "socket", "connect", 1)), target)
					if op == "connect" {
						d, err = p.Target(target)
					}
					if ok && (err != nil || d.Allowed != want) {
						t.Errorf("%s: allowed is %v (%v) under:\n%s", probe, d.Allowed, err, yaml)
					}
				}
			}
			for _, want := range c.remarks {
				i := slices.IndexFunc(remarks, func(r string) bool { return strings.Contains(r, want) })
				if i < 0 || !strings.Contains(yaml, strings.SplitN(remarks[i], ": ", 2)[1]) {
					t.Errorf("no remark or comment with %q in:\n%s", want, yaml)
				}
			}
			if strings.Contains(yaml, "hunter2") {
				t.Errorf("a secret is in:\n%s", yaml)
			}
		})
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for settings, want := range map[string]string{
		"": "line 1", "{\n\"network\": {},\n}": "line 3", "[]": "not a JSON object", "{}": "neither",
		"null": "neither", "{\"\xe9\": 1}": "UTF-8",
		`{"filesystem": {"denyRead": "~/.ssh"}}`:                   "filesystem.denyRead must be a list",
		`{"filesystem": {"denyRead": ["a**b**c**d**e**f**g**h"]}}`: "too many wildcards",
		`{"sandbox": true}`: "sandbox must be an object",
		`{"filesystem": {"denyRead": ["/**/*a????????????????????????"]}}`: "would not load",
	} {
		if _, _, _, err := convert(t, settings, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

// Settings either are refused, or give a policy that loads, and in which they could set nothing of their own.
func FuzzSettings(f *testing.F) {
	f.Add(`{"network": {"allowedDomains": ["*.b.test:22"], "deniedDomains": ["x.b.test"],
		"deniedDomainReasons": {"x.b.test": "a\nb"}, "allowUnixSockets": ["/s"]},
		"filesystem": {"allowWrite": ["./", "//out/**"], "denyWrite": ["**.pem"],
		"denyRead": ["/out/s", "a["], "allowRead": ["/out/s/pub"]}, "x\ntools: {}": 1}`)
	f.Add(`{"sandbox": {"credentials": {"files": [{"path": "k", "mode": "mask"}]}},
		"permissions": {"allow": ["Edit(/a)", "WebFetch(domain:ok.test)"],
		"deny": ["Read(.env)", "Read(!a[[:digit:]])"]}}`)
	f.Fuzz(func(t *testing.T, settings string) {
		yaml, _, _, err := convert(t, settings, false)
		if err != nil {
			return
		}
		rules := load(t, yaml).Rules
		if len(rules.Tools)+len(rules.Credentials) > 0 ||
			strings.ContainsFunc(yaml, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Errorf("the policy is %q", yaml)
		}
	})
}
