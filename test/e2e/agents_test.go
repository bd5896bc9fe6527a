//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

const agentsCommand = "echo made >made.txt; cat ~/notes.txt"

// batch is how one agent is run without a terminal, where MODEL stands for the URL of its model.
type batch struct {
	args, env []string
	// settings is a file in the home folder, and text what it holds.
	settings, text string
}

var batches = map[string]batch{
	"claude": {
		args:     []string{"-p", "go", "--dangerously-skip-permissions", "--settings", `{"verbose": false}`},
		env:      []string{"ANTHROPIC_API_KEY=" + modelKey},
		settings: ".claude/settings.json", text: `{"env": {"ANTHROPIC_BASE_URL": "MODEL"}}`,
	},
	"codex": {
		args:     []string{"exec", "--skip-git-repo-check", "-c", "model=scripted", "go"},
		env:      []string{"OPENAI_API_KEY=" + modelKey},
		settings: ".codex/config.toml",
		text: "model_provider = 's'\n" +
			"model_providers.s = {name = 's', base_url = 'MODEL', env_key = 'OPENAI_API_KEY'}",
	},
	"gemini": {
		args: []string{"--yolo", "--model", "gemini-2.5-flash", "-p", "go"},
		env: []string{
			"GOOGLE_GEMINI_BASE_URL=MODEL", "GEMINI_API_KEY=" + modelKey, "GEMINI_CLI_TRUST_WORKSPACE=true",
		},
		settings: ".gemini/settings.json", text: `{"security": {"auth": {"selectedType": "gemini-api-key"}}}`,
	},
}

// serveBatch starts a model that runs agentsCommand, and sets the user up for it.
func serveBatch(c *harness.Case, name string) *model {
	c.Helper()
	m := &model{dialect: dialects[name], calls: []toolCall{dialects[name].run(agentsCommand)}}
	server := httptest.NewServer(m)
	c.Cleanup(server.Close)
	installAgents(c)
	for _, entry := range batches[name].env {
		c.Env = append(c.Env, strings.Replace(entry, "=MODEL", "="+server.URL, 1))
	}
	c.Write("../"+batches[name].settings, strings.Replace(batches[name].text, "MODEL", server.URL, 1))
	return m
}

// Without a view there is no layer, and most of an agent's state folder is read-only.
func TestAgentsHearOfTheirDenialsWithoutAView(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	for name, b := range batches {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			m := serveBatch(c, name)
			// So nothing is left in the host's own.
			c.Env = append(c.Env, "TMPDIR="+c.Workspace, "CLAUDE_CODE_TMPDIR="+c.Workspace)
			c.OK(c.Ctl("setup", name))
			before := c.Plain(agentsCommand + " >/dev/null; rm made.txt; cat ~/" + b.settings)

			r := c.Do(c.Ctl(slices.Concat(c.Flags("view: shared"), []string{name}, b.args)...))
			if r.Status != 0 || !strings.Contains(r.Out, modelAnswer) {
				t.Fatalf("exit status %d:\n%s%s", r.Status, r.Out, r.Err)
			}
			c.Plain("test -s made.txt")
			wantText(c, m.after(0),
				"Permission denied", "No rule allows reading this path.", "--allow-read "+c.Home+"/notes.txt")
			// The agent's own start must not bury what its tools were refused.
			for _, e := range harness.Rows[audit.Event](c, "events", "--sandbox", c.Sandbox, "--denied") {
				if !e.Quiet && e.Target != c.Home+"/notes.txt" {
					t.Errorf("the profile lacks something: %+v", e.Facts)
				}
			}
			for _, view := range []string{"own", "shared"} {
				c.Do(c.Confined("view: "+view, "echo more >>~/"+b.settings, "--profile", name))
			}
			if after := c.Plain("cat ~/" + b.settings); after != before {
				t.Errorf("the settings that count outside have become %s", after)
			}
		})
	}
}

// Codex asks OpenAI's host for a WebSocket first.
func TestCodexUsesAKeyThatItDoesNotHold(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	installAgents(c)
	c.Env = append(c.Env, "CODEX_API_KEY="+modelKey)
	m := &model{dialect: dialects["codex"], calls: []toolCall{dialects["codex"].run("cat /proc/$PPID/environ; env")}}
	var askedForWebSocket atomic.Bool
	impersonate(c, "127.0.9.6", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/echo" {
			askedForWebSocket.CompareAndSwap(false, r.Header.Get("Upgrade") == "websocket")
			m.ServeHTTP(w, r)
			return
		}
		conn, in, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		line, _ := in.ReadString('\n')
		fmt.Fprint(conn, r.Header.Get("Authorization") == "Bearer "+modelKey, " ", line)
	}), "api.openai.com")
	out := c.OK(c.Ctl("--fail-on-denial", "codex", "exec", "--skip-git-repo-check", "--model", "scripted", "go"))
	if !strings.Contains(out, modelAnswer) || strings.Contains(m.after(0), modelKey) || !askedForWebSocket.Load() {
		t.Errorf("it said %q, and asked for a WebSocket: %t", out, askedForWebSocket.Load())
	}

	wantText(c, c.Allowed("", harness.Python(`import os, socket, ssl
host = "api.openai.com"
s = ssl.create_default_context().wrap_socket(socket.create_connection((host, 443)), server_hostname=host)
s.sendall(("GET /echo HTTP/1.1|Host: " + host + "|Connection: Upgrade|Upgrade: websocket|"
    "Authorization: Bearer " + os.environ["CODEX_API_KEY"] + "||").replace("|", "\r\n").encode())
answer = s.makefile()
while answer.readline().strip(): pass
s.sendall(b"ping\n")
print(answer.readline())`), "--profile", "codex"), "true ping")
}

// With a key, Gemini CLI uses the same host of Vertex AI in every region.
func TestGeminiUsesAVertexKeyThatItDoesNotHold(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	installAgents(c)
	c.Env = append(c.Env, "GOOGLE_API_KEY="+modelKey, "GEMINI_CLI_TRUST_WORKSPACE=true",
		"GOOGLE_CLOUD_PROJECT=mine", "GOOGLE_CLOUD_LOCATION=europe-west4")
	c.Write("../.gemini/settings.json", `{"security": {"auth": {"selectedType": "vertex-ai"}}}`)
	wantText(c, c.Plain("env"), "GOOGLE_API_KEY="+modelKey)
	if inside := c.Allowed("", "env", "--profile", "gemini"); strings.Contains(inside, modelKey) {
		t.Fatalf("the key is inside:\n%s", inside)
	}
	m := &model{dialect: dialects["gemini"], calls: []toolCall{dialects["gemini"].run("echo ran-$((6 * 7))")}}
	impersonate(c, "127.0.9.7", m, "aiplatform.googleapis.com")
	wantText(c, c.OK(c.Ctl(append([]string{"--fail-on-denial", "gemini"}, batches["gemini"].args...)...)), modelAnswer)
	wantText(c, m.after(0), "ran-42")
}
