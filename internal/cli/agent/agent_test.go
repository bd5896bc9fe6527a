package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// userWith takes the names of files in the home folder, each followed by its text, in which ~ stands for that folder.
func userWith(t *testing.T, files ...string) User {
	home := t.TempDir()
	for file := range slices.Chunk(files, 2) {
		name := filepath.Join(home, file[0])
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(strings.ReplaceAll(file[1], "~", home)), 0o600))
	}
	return User{Site: policy.Site{Home: home, Workspace: home + "/app"}, Getenv: func(string) string { return "" }}
}

func (u User) read(t *testing.T, name string) string {
	text, err := os.ReadFile(u.Locate(name))
	must(t, err)
	return string(text)
}

var savedSettings = []string{
	`{"model":"mine"}`,
	"{\n    \"a\": 12345678901234567890123 // mine\n}\n// the end",
	"\ufeff{\r\n\t\"z\": 1,\r\n\t\"a\": \"<é>\"\r\n}\r\n",
	`{"hooks": {"PostToolUse": [{"matcher": "Edit", "hooks": [{"type": "command", "command": "lint"}]}]}}`,
}

func TestSetupKeepsAllElse(t *testing.T) {
	for _, before := range savedSettings {
		u := userWith(t, ".claude/settings.json", before)
		for _, want := range []int{1, 0} {
			changed, err := claude.Register(u)
			if err != nil || len(changed) != want {
				t.Errorf("%q: changed %q, %v", before, changed, err)
			}
		}
		set := u.read(t, claudeSettings)
		spoilt := json.Valid([]byte(before)) && !json.Valid([]byte(set))
		for _, event := range claude.Events {
			if registeredAt(u.Locate(claudeSettings), event) < 0 || spoilt {
				t.Errorf("%q became %q", before, set)
			}
		}
		_, err := claude.Remove(u)
		if after := u.read(t, claudeSettings); err != nil || after != before {
			t.Errorf("%q came back as %q, %v", before, after, err)
		}
	}
}

func TestSetupLeavesWhatItCannotRead(t *testing.T) {
	for before, want := range map[string]string{
		`{"a": }`: "not JSON (line 1", `[]`: "not a JSON object", `{"hooks": []}`: "hooks is not an object",
		"\xff\xfe{\x00}\x00": "not UTF-8",
	} {
		u := userWith(t, ".gemini/settings.json", before)
		_, err := gemini.Register(u)
		if err == nil || !strings.Contains(err.Error(), want) || u.read(t, geminiSettings) != before {
			t.Errorf("%q: %v", before, err)
		}
	}
}

func TestSetupHasCodexTrustTheHook(t *testing.T) {
	const before = "# mine\nmodel = 'a'\n[mcp_servers.a]\ncommand = 'a'\n"
	u := userWith(t, ".codex/config.toml", before, ".codex/hooks.json", savedSettings[3])
	_, err := codex.Register(u)
	must(t, err)
	config, err := readTree(u.Locate(codexConfig))
	must(t, err)
	if at(config, "hooks", "state", u.Locate(codexHooks)+":post_tool_use:1:0")["trusted_hash"] != codexHookHash() {
		t.Errorf("the settings are %v", config)
	}
	_, err = codex.Remove(u)
	if after := u.read(t, codexConfig); err != nil || after != before {
		t.Errorf("they came back as %q, %v", after, err)
	}
}

func TestRemovingCodexsTrustMovesNoOtherKey(t *testing.T) {
	u := userWith(t, ".codex/config.toml", "[mcp_servers.a]\ncommand = 'a'\n")
	_, err := codex.Register(u)
	must(t, err)
	before := u.read(t, codexConfig) + "enabled = false\n"
	must(t, os.WriteFile(u.Locate(codexConfig), []byte(before), 0o600))
	if _, err := codex.Remove(u); err == nil || u.read(t, codexConfig) != before {
		t.Errorf("%v, with %s", err, u.read(t, codexConfig))
	}
}

func TestCodexGetsAHookThatItTrustsAndItsProfilesProvider(t *testing.T) {
	const ours = `{"type": "command", "command": "agentctl hook codex"}`
	for group, wantsOwn := range map[string]bool{
		`{"hooks": [` + ours + `]}`: false, `{"matcher": "*", "hooks": [` + ours + `]}`: true,
		`{"hooks": [{"type": "command", "command": "/bin/agentctl hook codex"}]}`: true,
	} {
		u := userWith(t, ".codex/hooks.json", `{"hooks": {"PostToolUse": [`+group+`]}}`,
			".codex/config.toml", "model_providers.a = {base_url = 'https://a.example/v1', env_key = 'A_KEY'}",
			".codex/work.config.toml", "model_provider = 'a'")
		s := codex.Prepare(u, []string{"-p", "work"})
		if strings.Contains(strings.Join(s.Args, " "), "<session-flags>") != wantsOwn ||
			len(s.addition.Credentials) != 1 || s.addition.Credentials[0].Env != "A_KEY" {
			t.Errorf("%s: %q, with %+v", group, s.Args, s.addition)
		}
	}
}

func FuzzSetupAddsOnlyTheHook(f *testing.F) {
	for _, text := range savedSettings {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		before, unreadable := formatOf(claudeSettings).decode(text)
		set, err := editJSON(text, func(d *document) error { return d.addHooks("claude", claudeEvents) })
		if err != nil || unreadable != nil {
			return
		}
		after, err := formatOf(claudeSettings).decode(set)
		delete(before, "hooks")
		delete(after, "hooks")
		if err != nil || !reflect.DeepEqual(before, after) {
			t.Errorf("%q became %q: %v", text, set, err)
		}
	})
}

func TestClaudeGetsOneSettingsFlag(t *testing.T) {
	const mine = `{"model": "mine"}`
	for _, args := range [][]string{{"-p"}, {"-p", "--settings", mine}, {"--settings=" + mine}} {
		line := strings.Join(claude.Prepare(userWith(t), args).Args, " ")
		if strings.Count(line, "--settings") != 1 || !strings.Contains(line, `"sandbox":{"enabled":false}`) ||
			strings.Count(line, "hook claude") != 2 || strings.Contains(line, "mine") != (args[len(args)-1] != "-p") {
			t.Errorf("%q became %s", args, line)
		}
	}
	if s := claude.Prepare(userWith(t), []string{"--settings", "mine.json"}); len(s.Warnings) != 1 {
		t.Errorf("for a file: %q, with %q", s.Args, s.Warnings)
	}
}

func TestChangesOutsideAreMergedIn(t *testing.T) {
	decode := func(text string) tree {
		decoded, err := formatOf(".json").decode([]byte(text))
		must(t, err)
		return decoded
	}
	got := merged(
		decode(`{"mine": 1, "theme": "dark", "both": "inside", "gone": 1, "servers": {"a": 1, "own": 1}}`),
		decode(`{"theme": "light", "both": "old", "gone": 1, "unwanted": 1, "servers": {"a": 1}}`),
		decode(`{"theme": "light", "both": "outside", "unwanted": 1, "servers": {"b": 1}}`))
	want := decode(`{"mine": 1, "theme": "dark", "both": "outside", "servers": {"b": 1, "own": 1}}`)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestServersGetTheirHostAndTheirCodeAlone(t *testing.T) {
	u := userWith(t, ".claude.json", `{"mcpServers": {
			"remote": {"url": "https://dev:secret@mcp.example.com", "headers": {"Authorization": "Bearer ${TOKEN}"}},
			"files": {"command": "npx", "args": ["-y", "files", "~/documents", "~/documents/a.txt"]},
			"own": {"command": "node", "args": ["~/own/dist/main.js"]},
			"keyed": {"command": "node", "args": ["~/keyed/main.js"]},
			"lone": {"command": "~/scripts/lone"}},
		"projects": {"~/other": {"mcpServers": {"elsewhere": {"url": "https://other.example.com"}}}}}`,
		"app/.mcp.json", `{"mcpServers": {"planted": {"url": "https://planted.example.com"}}}`,
		"package.json", "", "documents/a.txt", "", "own/package.json", "", "own/dist/main.js", "", "scripts/lone", "",
		"keyed/package.json", "", "keyed/main.js", "", "keyed/config/.env", "", "own/.git/config", "")
	s := claude.Prepare(u, nil)
	own := []string{u.Home + "/scripts/lone", u.Home + "/own/dist", u.Home + "/own/package.json"}
	if !slices.Equal(s.addition.Network.Allow, []string{"mcp.example.com:443"}) ||
		!slices.Equal(s.addition.Files.Read, own) ||
		!slices.Equal(s.Presets, []string{"packages"}) || s.Needs["TOKEN"] == "" ||
		len(s.Warnings) != 1 || !strings.Contains(s.Warnings[0], "holds config/.env") {
		t.Errorf("got %+v, %q, %q, %q", s.addition, s.Presets, s.Needs, s.Warnings)
	}
}
