package importer

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

var site = policy.Site{Workspace: "/nowhere/home/ws", Home: "/nowhere/home", AccountHome: "/nowhere/home", UID: 1000}

// convert imports settings from a file in a new folder, which under user is Claude Code's own.
func convert(t *testing.T, file, settings string, user bool) (yaml string, remarks []string, dir string, err error) {
	t.Helper()
	dir = glob.Resolve(t.TempDir())
	name := filepath.Join(dir, cmp.Or(file, "settings.json"))
	if err := os.WriteFile(name, []byte(settings), 0o644); err != nil {
		t.Fatal(err)
	}
	dirs := Dirs{Claude: "/nowhere/home/.claude", Fence: "/nowhere/home/.config/fence"}
	if user {
		dirs.Claude = dir
	}
	yaml, remarks, err = File(name, site, dirs)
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

// meaning is what the policy for some settings must do. Probes are separated by commas, and each is an
// operation, socket, connect or env, and its target.
type meaning struct {
	file, settings   string
	user             bool
	allowed, refused string
	// asked are refused until a person approves.
	asked   string
	remarks []string
}

func wantMeanings(t *testing.T, meanings map[string]meaning) {
	for name, m := range meanings {
		t.Run(name, m.check)
	}
}

func (m meaning) check(t *testing.T) {
	yaml, remarks, dir, err := convert(t, m.file, m.settings, m.user)
	if err != nil {
		t.Fatal(err)
	}
	p := load(t, yaml)
	paths := strings.NewReplacer(" ./", " "+site.Workspace+"/", "~", site.Home, "DIR", dir)
	for want, probes := range map[string]string{"allowed": m.allowed, "refused": m.refused, "asked": m.asked} {
		for probe := range strings.SplitSeq(probes, ", ") {
			if op, target, ok := strings.Cut(paths.Replace(probe), " "); ok && verdict(t, p, op, target) != want {
				t.Errorf("%s is not %s", probe, want)
			}
		}
	}
	for _, want := range m.remarks {
		i := slices.IndexFunc(remarks, func(r string) bool { return strings.Contains(r, want) })
		if i < 0 || !strings.Contains(yaml, strings.SplitN(remarks[i], ": ", 2)[1]) {
			t.Errorf("no remark or comment has %q", want)
		}
	}
	if strings.Contains(yaml, "hunter2") {
		t.Error("a secret is repeated")
	}
	if t.Failed() {
		t.Log(yaml)
	}
}

func verdict(t *testing.T, p *policy.Policy, op, target string) string {
	var d policy.Decision
	switch op {
	case "env":
		_, dropped := p.Environ([]string{target + "=a"})
		d.Allowed = len(dropped) == 0
	case "connect":
		var err error
		if d, err = p.Target(target); err != nil {
			t.Fatal(err)
		}
	case "socket":
		d = p.File(policy.Connect, target)
	default:
		d = p.File(policy.Op(op), target)
	}
	switch {
	case d.Allowed:
		return "allowed"
	case d.Rule != nil && strings.HasSuffix(string(d.Rule.Kind), ".ask"):
		return "asked"
	}
	return "refused"
}

func TestMeaningIsKept(t *testing.T) {
	wantMeanings(t, map[string]meaning{
		"srt": {
			settings: `{"network": {"allowedDomains": ["ok.test", "*.b.test:22", "*", "*.test", "[2001:db8::1]",
				"https://u.test"], "deniedDomains": ["x.b.test", "a b"],
				"deniedDomainReasons": {"x.b.test": "a: \"b\"\n"}, "allowUnixSockets": ["/s.sock"], "httpProxyPort": 1},
				"filesystem": {"allowWrite": ["./", "//out/**", "/g/*", "/{a,b}", ""],
				"denyWrite": ["db/", "**.pem"],
				"denyRead": ["/out/s", "a[", "$DATA/x"], "allowRead": ["/out/s/pub"]}, "later": {}}`,
			allowed: "connect ok.test:8080, connect a.b.test:22, connect [2001:db8::1]:1, write ./a, write /out/a, " +
				"write /{a,b}, read /out/s/pub/a",
			refused: "connect x.b.test:22, connect a.b.test:443, connect other.test, socket /s.sock, write /g/a, " +
				"write /a, write ./db/a, write ./k.pem, read /out/s/a, read ./a[, write /tmp/a, write ./.gitmodules",
			remarks: []string{
				`widen: network.allowedDomains "*"`, `widen: network.allowUnixSockets`,
				`widen: filesystem.allowWrite "/g/*"`, `Wider: network.deniedDomains "a b"`, "over: later",
				"Wider: network.httpProxyPort", "not expanded",
			},
		},
		"workspace not listed": {
			settings: `{"filesystem": {"allowWrite": ["/out"]}}`, allowed: "read ./a", refused: "write ./a",
		},
		"part of it listed": {
			settings: `{"filesystem": {"allowWrite": ["src", "src-gen/out", ".cache", "a b"]}}`,
			allowed:  "write ./src/a, write ./src-gen/out/a, write ./.cache/a, read ./b",
			refused: "write ./b, write ./s, write ./sr/a, write ./src2, write ./src.go, write ./src-gen/a, " +
				"write ./src-gen/out2, write ./.git/index, write ./é, write ./src/.vscode/a, write ./src/.profile",
			remarks: []string{`Narrower: filesystem.allowWrite "a b"`},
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
		"home closed, and a wider allowance": {
			settings: `{"permissions": {"allow": ["Read(~/docs/**)"]}, "sandbox": {"filesystem":
				{"denyRead": ["~"], "allowRead": [".", "/"], "allowWrite": ["~", "~/out"]}}}`,
			allowed: "write ./a, write ~/out/a", refused: "read ~/a, read ~/docs/a",
		},
		"home closed around the workspace": {
			settings: `{"filesystem": {"denyRead": ["~"], "allowRead": ["~/lib", "/"]}}`,
			allowed:  "read ~/lib/a", refused: "read ./a",
		},
		"denials as they were meant": {
			settings: `{"network": {"allowedDomains": ["*.a.test", "b.test", "api-1.c.test", "www.c.test", "*.c.test"],
				"deniedDomains": ["https://x.a.test:8443/path", " B.test. ", "api-*.c.test"]},
				"filesystem": {"allowWrite": [".", "~/d"], "denyRead": ["$HOME/d/k", "*.{pem,key}", "x[!a]"]}}`,
			allowed: "connect y.a.test, connect www.c.test, read ~/d/a",
			refused: "connect x.a.test, connect b.test, connect api-1.c.test, connect api-2.c.test, read ~/d/k, " +
				"read ./a.key, read ./a.{pem,key}, read ./xa, read ./xb",
			remarks: []string{`over: network.deniedDomains "api-*.c.test"`, "read as srt's"},
		},
	})
}

func TestClaudeCode(t *testing.T) {
	wantMeanings(t, map[string]meaning{
		"allowed reads": {
			settings: `{"permissions": {"allow": ["Read(~/docs/**)", "Read(//srv/*.md)", "Read(~/.ssh/**)",
				"Read(~/d/pub)"]}, "sandbox": {"filesystem": {"denyRead": ["~/d"]}}}`,
			allowed: "read ~/docs/a/b, read /srv/a.md",
			refused: "write ~/docs/a, read ~/docs2, read /srv/a, read ~/.ssh/id, read ~/d/pub",
		},
		"letter case": {
			settings: `{"permissions": {"allow": ["Read(~/docs)"], "deny": ["Read(*.pem)", "Read(secrets/**)",
				"Edit(/Db)", "Read(~/docs/k[a-c])", "Read(é)"]}}`,
			allowed: "write ./a.pe, write ./a/db",
			refused: "read ./A.PEM, read ./a/Secrets/k, write ./db/a, read ~/docs/KB, read ~/DOCS/a",
			remarks: []string{`Wider: permissions.deny "Read(é)"`},
		},
		"commands": {
			settings: `{"permissions": {"allow": ["Bash(curl -I:*)"], "ask": ["Bash(kubectl *)"],
				"deny": ["Bash(curl:*)", "Bash(wget *)", "Bash(mkfs*)", "Bash(./deploy.sh)", "Bash(git push:*)",
				"Bash(eval:*)", "Bash(*)", "Bash", "mcp__db"]}}`,
			allowed: "exec /usr/bin/git, exec /usr/bin/curlie",
			refused: "exec /usr/bin/curl, exec /opt/wget, exec /usr/sbin/mkfs.xfs, exec ./deploy.sh",
			asked:   "exec /usr/bin/kubectl",
			remarks: []string{
				`Wider: permissions.deny "Bash(git push:*)"`, `Wider: permissions.deny "Bash(eval:*)"`,
				`Wider: permissions.deny "Bash(*)"`, `Wider: permissions.deny "Bash"`,
				`Wider: permissions.deny "mcp__db"`,
			},
		},
		"ask": {
			settings: `{"permissions": {"allow": ["Edit(deploy/**)", "WebFetch(domain:*.a.test)",
				"WebFetch(domain:b.test)", "WebFetch(domain:ok.test)"], "deny": ["Edit(*.lock)", "Edit(!a.lock)"],
				"ask": ["Edit(deploy/**)", "Edit(a.lock)", "Read(notes)", "WebFetch(domain:x.a.test)",
				"WebFetch(domain:B.test)"]}}`,
			allowed: "read ./deploy/a, connect ok.test",
			refused: "read ./a/notes, write ./a.lock",
			asked:   "write ./deploy/a, write ./x/deploy/a, connect x.a.test, connect b.test",
		},
		"other tools, and slips": {
			settings: `{"ignorePatterns": ["old"], "hooks": {}, "permissions": {"deny": ["Grep(a)", "MultiEdit(b)",
				"read(c)", "Read( d )", "Edit(e)", "Write(!e)", "Read(*.{f,g})", "Read($HOME/ws/h)"]}}`,
			refused: "read ./a, write ./b, read ./c, read ./d, write ./e, read ./x/y.g, read ./h, read ./x/old",
			remarks: []string{"Wider: hooks"},
		},
		"keys that serve as comments": {
			settings: `{"//": "a", "//": "b", "permissions": {"deny": ["Read(k)"]}}`, refused: "read ./k",
		},
	})
}

func TestFilesAsTheyAreSaved(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string {
			encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(s) // s is ASCII
			return encoded
		}
	}
	for file, clean := range map[string]string{
		"fence.jsonc": "// a\n{\"filesystem\": { /* b */\n// c\n\"denyRead\": [\"k//l\",],\n},\n} // d",
		"config.toml": "# a\n[permissions.filesystem] # b\ndeny_read = [\n\"k/l\",\n]",
	} {
		for form, save := range map[string]func(string) string{
			"as it is": strings.Clone,
			"CRLF":     strings.NewReplacer("\n", "\r\n").Replace,
			"CR":       strings.NewReplacer("\n", "\r").Replace,
			"BOM":      func(s string) string { return "\ufeff" + s },
			"UTF-16LE": utf16(unicode.LittleEndian),
			"UTF-16BE": utf16(unicode.BigEndian),
		} {
			m := meaning{file: file, settings: save(clean), allowed: "read ./k/m", refused: "read ./k/l"}
			t.Run(file+" "+form, m.check)
		}
	}
}

func wantErrors(t *testing.T, file string, faults map[string]string) {
	t.Helper()
	for settings, want := range faults {
		if _, _, _, err := convert(t, file, settings, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200s: got %v, want %s", settings, err, want)
		}
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	wantErrors(t, "settings.json", map[string]string{
		"": "empty", "{\n\"network\": {}\n'a'}": "line 3", "[]": "not a JSON object", "{}": "no setting of a sandbox",
		"null": "not a JSON object", "{\"\xe9\": 1}": "UTF-8", "{\x00}\x00": "UTF-8",
		`{"filesystem": {"denyRead": "~/.ssh"}}`:                   "filesystem.denyRead must be a list",
		`{"filesystem": {"denyRead": ["a**b**c**d**e**f**g**h"]}}`: "too many wildcards",
		`{"sandbox": true}`: "sandbox must be an object",
		`{"filesystem": {"denyRead": ["/**/*a????????????????????????"]}}`: "would not load",
		`{"permissions": {"deny": ["Read(a)"], "deny": []}}`:               "permissions.deny is given twice",
		`{"permissions": {"deny": ["Read(a)"]}, "permissions": {}}`:        "permissions is given twice",
		`{"Permissions": {"deny": ["Read(a)"]}}`:                           "write permissions",
		`{"filesystem": {"deny_read": ["a"]}}`:                             "write denyRead",

		`{"filesystem": {"denyRead": ["` + strings.Repeat("{a,b}", 9) + `"]}}`: "too many choices",
		strings.Repeat("[", maxSize): "more lists and objects",
	})
}

func TestOtherFilesAreNamed(t *testing.T) {
	wantErrors(t, "settings.json", map[string]string{
		`{"tools": {"sandbox": true}}`:                           "Gemini CLI",
		`{"sandbox": "docker", "excludeTools": []}`:              "Gemini CLI",
		`{"extends": "default", "filesystem": {"allow": ["."]}}`: "nono",
		`{"version": 1, "network": {"deny": ["a.test"]}}`:        "an agentd policy",
		"# mine\nversion: 1\nfiles: {}":                          "an agentd policy",
		`{"name": "a", "files": ["b"], "scripts": {}}`:           "package.json",
		`{"hooks": {}}`:                                     "neither a sandbox block nor permissions",
		"# mine\nsandbox_mode = \"read-only\"":              "ends in .toml",
		`prefix_rule(pattern=["rm"], decision="forbidden")`: "only Codex enforces",
	})
	wantErrors(t, "a.toml", map[string]string{
		"[package]": "Cargo.toml", "[[rule]]": "Gemini CLI", "a = 1": "no setting of a sandbox",
	})
}

// Settings either are refused, or give a policy that loads, and in which they could set nothing of their own.
func FuzzSettings(f *testing.F) {
	files := []string{"settings.json", "fence.jsonc", "config.toml"}
	f.Add(uint8(0), `{"network": {"allowedDomains": ["*.b.test:22"], "deniedDomains": ["x.b.test"],
		"deniedDomainReasons": {"x.b.test": "a\nb"}, "allowUnixSockets": ["/s"]},
		"filesystem": {"allowWrite": ["./", "//out/**"], "denyWrite": ["**.pem"],
		"denyRead": ["/out/s", "a["], "allowRead": ["/out/s/pub"]}, "x\ntools: {}": 1}`)
	f.Add(uint8(0), `{"sandbox": {"credentials": {"files": [{"path": "k", "mode": "mask"}]}},
		"permissions": {"allow": ["Edit(/a)", "WebFetch(domain:ok.test)"], "ask": ["Edit(\u001b\n)", "Bash(a *)"],
		"deny": ["Read(.env)", "Read(!a[[:digit:]])"]}}`)
	f.Add(uint8(1), fenceSample)
	f.Add(uint8(2), codexSample)
	f.Add(uint8(2), requirementsSample)
	f.Fuzz(func(t *testing.T, file uint8, settings string) {
		yaml, remarks, _, err := convert(t, files[int(file)%len(files)], settings, false)
		if err != nil {
			return
		}
		rules := load(t, yaml).Rules
		all := strings.ReplaceAll(yaml, "\n", "") + strings.Join(remarks, "")
		if len(rules.Tools)+len(rules.Credentials) > 0 || text.Line(all) != all {
			t.Errorf("the policy is %q", yaml)
		}
	})
}
