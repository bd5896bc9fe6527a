//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

const dayCode = "module.exports = require('left')('hello')\n"

// dayUser is somebody who has used one agent before.
type dayUser struct {
	// maker is the host of the agent's models, address where the test puts that, and key the variable for it.
	maker, address, key string
	// files are in the home folder. WORKSPACE stands for that, and SERVER for the script of an MCP server.
	files map[string]string
	args  []string
	edit  toolCall
	quit  string
}

var dayUsers = map[string]dayUser{
	"claude": {
		maker: "api.anthropic.com", address: "127.0.9.1", key: "ANTHROPIC_API_KEY", quit: "/exit", args: []string{"go"},
		files: map[string]string{
			".claude.json": `{"hasCompletedOnboarding": true,
				"projects": {"WORKSPACE": {"hasTrustDialogAccepted": true}},
				"customApiKeyResponses": {"approved": ["` + modelKey[len(modelKey)-20:] + `"], "rejected": []},
				"mcpServers": {"weather": {"command": "python3", "args": ["SERVER"]}}}`,
			".claude/settings.json": `{"model": "my-own-model", "sandbox": {"enabled": true, "failIfUnavailable": true},
				"permissions": {"defaultMode": "default", "allow": ["Bash", "Write", "Edit"]}}`,
		},
		edit: toolCall{"Write", map[string]string{"file_path": "WORKSPACE/index.js", "content": dayCode}},
	},
	"codex": {
		maker: "gateway.example.com", address: "127.0.9.2", key: "GATEWAY_KEY", quit: "/quit", args: []string{"go"},
		files: map[string]string{".codex/config.toml": `model = "my-own-model"
			model_provider = "mine"
			default_permissions = ":workspace"
			model_providers.mine = {name = "mine", base_url = "https://gateway.example.com/v1", env_key = "GATEWAY_KEY"}
			projects."WORKSPACE".trust_level = "trusted"
			mcp_servers.weather = {command = "python3", args = ["SERVER"]}`},
		edit: dialects["codex"].run("apply_patch <<'END'\n*** Begin Patch\n*** Add File: index.js\n+" + dayCode +
			"*** End Patch\nEND"),
	},
	"gemini": {
		maker: "generativelanguage.googleapis.com", address: "127.0.9.3", key: "GEMINI_API_KEY", quit: "/quit",
		args: []string{"--yolo", "-i", "go"},
		files: map[string]string{
			".gemini/settings.json": `{ // mine
				"security": {"auth": {"selectedType": "gemini-api-key"}}, "model": {"name": "my-own-model"},
				"mcpServers": {"weather": {"command": "python3", "args": ["SERVER"]}}}`,
			".gemini/trustedFolders.json": `{"WORKSPACE": "TRUST_FOLDER"}`,
		},
		edit: toolCall{"write_file", map[string]string{"file_path": "WORKSPACE/index.js", "content": dayCode}},
	},
}

// dayServer is an MCP server, with a module beside it.
const dayServer = `import json, sys
from tool import tool
for request in map(json.loads, sys.stdin):
    answer = {"error": {"code": -32601, "message": "unknown"}}
    if request["method"] == "initialize":
        answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                             "serverInfo": {"name": "weather", "version": "1"}}}
    if request["method"] == "tools/list":
        answer = {"result": {"tools": [tool]}}
        open("mcp.log", "a").write(open("/proc/self/cgroup").read())
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
`

func (u dayUser) moveIn(c *harness.Case) {
	c.Write("../weather/pyproject.toml", "")
	c.Write("../weather/tool.py", `tool = {"name": "forecast", "description": "-", "inputSchema": {"type": "object"}}`)
	fill := strings.NewReplacer("WORKSPACE", c.Workspace, "SERVER", c.Write("../weather/server.py", dayServer))
	for name, text := range u.files {
		c.Write("../"+name, fill.Replace(text))
	}
	c.Env = append(c.Env, u.key+"="+modelKey)
}

// serveRegistry gives the user a registry of npm's, which has the package left.
func serveRegistry(c *harness.Case, name string) {
	c.Plain(`mkdir -p ~/package; cd ~; echo '{"name": "left", "version": "1.0.0"}' >package/package.json
		echo 'module.exports = s => "<" + s' >package/index.js; tar czf left.tgz package`)
	harness.Rig.World.Mux.HandleFunc(name+"/left", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"name": "left", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "left", "version": "1.0.0", "dist": {"tarball": "http://%s/left.tgz"}}}}`, name)
	})
	harness.Rig.World.Mux.HandleFunc(name+"/left.tgz", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(w, r, c.Home+"/left.tgz")
	})
	c.Write("../.npmrc", "registry=http://"+name+"/\naudit=false\n")
}

var refusalInSummary = regexp.MustCompile(`(?m)^  (\w+ [^ :]+).*\]\r?$`)

// Only one test may give the makers' hosts their addresses.
func TestAgentsOnATerminal(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	t.Run("renewing a sign-in", renewASignIn)
	for name, user := range dayUsers {
		t.Run(name, func(t *testing.T) { workADay(newForge(t, rig.UID), name, user) })
	}
}

// The calls of a day, after the edit.
const (
	dayInstall = iota + 1
	dayTest
	dayCommit
	dayPush
	dayNewHost
	dayRetry
	dayEnvironment
)

func dayModel(c *harness.Case, name, newHost string) *model {
	edit := dayUsers[name].edit
	edit.arguments = maps.Clone(edit.arguments)
	for key, value := range edit.arguments {
		edit.arguments[key] = strings.Replace(value, "WORKSPACE", c.Workspace, 1)
	}
	m := &model{dialect: dialects[name], calls: []toolCall{edit}}
	for _, command := range []string{
		"npm install left", "npm test", "git add -A && git commit -m greet", "git push origin main",
		"curl -sS http://" + newHost + "/", "curl -sS -w '+%{http_code}' http://" + newHost + "/", "env",
	} {
		m.calls = append(m.calls, m.run("grep ^0:: /proc/self/cgroup >>ran.log; "+command))
	}
	return m
}

// allowLate presses Allow on the first notification, when the command has long failed and only the hook holds the turn.
func allowLate(c *harness.Case, person *desktop) {
	for len(person.all()) == 0 {
		select {
		case <-c.Context().Done():
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
	time.Sleep(2 * time.Second)
	_ = click(person.server, person.all()[0], "Allow") // the retry shows whether it worked
}

func workADay(f *forge, name string, user dayUser) {
	c := f.Case
	installAgents(c)
	user.moveIn(c)
	serveRegistry(c, "registry."+name+".test")
	f.useHTTPS()
	newHost := "docs." + name + ".test"
	c.SetAddresses(newHost, f.host.IPv4)
	c.Write("package.json", `{"name": "app", "scripts": {"test": "node -p 'require(\"./index.js\") + 42'"}}`)
	c.Write(".gitignore", "node_modules\n*.log\n")
	c.Plain("git add .; git commit -qm app")
	m := dayModel(c, name, newHost)
	impersonate(c, user.address, m, user.maker)
	person := startDesktop(c)
	go allowLate(c, person)

	flags := append(c.Flags(""), "--profile", "packages", "--allow-git", "push")
	terminal := startAgentOnTTY(c, slices.Concat([]string{"agentctl"}, flags, []string{name}, user.args)...)
	terminal.press("", modelAnswer)
	terminal.enter(user.quit)
	summary := terminal.press("", "ended with 0")

	checkWhatTheModelHeard(c, m, name)
	id := c.Events(audit.Lifecycle, audit.Info, c.Workspace)[0].Sandbox.ID
	if ran := c.Plain("cat ran.log"); strings.Count(ran, id) != dayEnvironment {
		c.Errorf("not every command ran in the sandbox %s:\n%s", id, ran)
	}
	wantText(c, c.Plain("cat mcp.log"), id)
	wantText(c, c.Plain("git -C ~/origin.git log -1 --format=%s main"), "greet")
	listed := refusalInSummary.FindAllStringSubmatch(summary, -1)
	if len(listed) != 1 || listed[0][1] != "lookup "+newHost {
		c.Errorf("the summary lists %q, of:\n%s", listed, c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--denied")))
	}
	if shown := person.all(); len(shown) != 1 || !shown[0].closed {
		c.Errorf("the person was shown %+v", shown)
	}

	wantText(c, c.OK(c.Ctl("diff", c.Sandbox)), "+"+dayCode, "left")
	c.OK(c.Ctl("undo", c.Sandbox))
	const look = "git fsck 2>/dev/null; git log -1 --format=%s; git status --porcelain; test ! -e index.js"
	if left := c.Plain(look); left != "app\n" {
		c.Errorf("after undo there is:\n%s", left)
	}
}

func checkWhatTheModelHeard(c *harness.Case, m *model, name string) {
	c.Helper()
	for call, want := range map[int]string{
		dayInstall: "added 1 package", dayTest: "hello42", dayCommit: "files changed", dayPush: "main -",
		dayNewHost: "A retry works, for as long", dayRetry: "hello+200",
		dayEnvironment: dayUsers[name].key + "=agentd-placeholder",
	} {
		if !strings.Contains(m.after(call), want) {
			c.Errorf("after call %d the model has not heard %q", call, want)
		}
	}
	if _, told, early := strings.Cut(m.after(dayPush), "agentd sandbox"); early {
		c.Errorf("the model was told, with nothing wrong: %.500s", told)
	}
	if strings.Contains(m.after(dayEnvironment), modelKey) {
		c.Error("the key is inside")
	}
	if !strings.Contains(m.after(0), "my-own-model") && !m.wasAsked("my-own-model") {
		c.Error("the user's settings do not count")
	}
	if name == "claude" && !m.wasAsked("/api/claude_code/settings") {
		c.Error("the organisation's settings were not fetched")
	}
}

// renewASignIn has a subscription, tmux, and a key that the user has told Claude Code not to use.
func renewASignIn(t *testing.T) {
	c := harness.New(t)
	installAgents(c)
	const unused = "a-key-that-must-not-be-sent-anywhere"
	c.Env = append(c.Env, "ANTHROPIC_API_KEY="+unused, "TMUX_TMPDIR="+c.Home)
	m := &model{dialect: dialects["claude"], calls: []toolCall{dialects["claude"].run("true")}}
	impersonate(c, "127.0.9.4", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && strings.Contains(fmt.Sprint(r.Header), unused) {
			t.Errorf("the key was sent to %s", r.URL)
		}
		if strings.HasSuffix(r.URL.Path, "/token") {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token": %q, "refresh_token": "second", "expires_in": 3600,
				"scope": "user:inference user:profile"}`, modelKey)
			return
		}
		m.ServeHTTP(w, r)
	}), "api.anthropic.com", "platform.claude.com")
	c.Write("../.claude/.credentials.json", `{"claudeAiOauth": {"accessToken": "old", "refreshToken": "first",
		"expiresAt": 1, "scopes": ["user:inference", "user:profile"], "subscriptionType": "team"}}`)
	c.Write("../.claude/settings.json", `{"permissions": {"defaultMode": "default"}}`)
	c.Write("../.claude.json", fmt.Sprintf(`{"hasCompletedOnboarding": true,
		"customApiKeyResponses": {"rejected": [%q]}, "projects": {%q: {"hasTrustDialogAccepted": true}}}`,
		unused[len(unused)-20:], c.Workspace))

	command := "agentctl --fail-on-denial " + text.Command(c.Flags("")) + " claude go"
	terminal := startAgentOnTTY(c, "tmux", "new", command+"; echo $? >status")
	terminal.press("", modelAnswer)
	terminal.enter("/exit")
	terminal.press("", "ended with 0")
	if c.Plain("cat status") != "0\n" || !c.Denied(audit.Socket, "/tmux-").Quiet {
		t.Errorf("it was refused:\n%s", c.OK(c.Ctl("events", "--sandbox", c.Sandbox, "--denied")))
	}
	wantText(c, c.Plain("cat ~/.claude/.credentials.json"), `"second"`)
}
