//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

// agentsFolder shows the users what test/agents has installed. The mount is over a system folder,
// where a global install would be, and ends with the rig's namespace.
var agentsFolder = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	installed := filepath.Join(cache, "agentd/agents")
	if _, missing := os.Stat(filepath.Join(installed, "installed")); err != nil || missing != nil {
		return "", fmt.Errorf("run test/agents first: %w", cmp.Or(err, missing))
	}
	return "/usr/src/node_modules/.bin", syscall.Mount(installed, "/usr/src", "", syscall.MS_BIND, "")
})

const (
	agentsCommand = "echo made >made.txt; cat ~/notes.txt"
	agentsAnswer  = "all-done"
	agentsKey     = "dummy-key-for-the-scripted-model"
)

// agentsScript is how one agent is started, and what its model says.
type agentsScript struct {
	command []string
	env     []string // URL stands for the model's
	// hooks is the file that registers hooks, and settings what else it needs to hold.
	hooks, settings string
	// tool is in a request that offers the shell, and result in one that brings its result.
	tool, result string
	call, answer []string // server-sent events
}

func agentsClaudeSays(block, delta, stop string) []string {
	return []string{
		`{"type":"message_start","message":{"id":"msg_` + stop + `","type":"message","role":"assistant",` +
			`"model":"m","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}}`,
		`{"type":"message_stop"}`,
	}
}

func agentsCodexSays(item string) []string {
	return []string{
		`{"type":"response.created","response":{"id":"r"}}`,
		`{"type":"response.output_item.done","item":` + item + `}`,
		`{"type":"response.completed","response":{"id":"r"}}`,
	}
}

func agentsGeminiSays(part string) []string {
	return []string{`{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}]}`}
}

var agentsScripts = map[string]agentsScript{
	"claude": {
		command: []string{"claude", "-p", "go", "--dangerously-skip-permissions"},
		env:     []string{"ANTHROPIC_BASE_URL=URL", "ANTHROPIC_API_KEY=" + agentsKey},
		hooks:   ".claude/settings.json", tool: `"name":"Bash"`, result: `"type":"tool_result"`,
		call: agentsClaudeSays(`{"type":"tool_use","id":"toolu_1","name":"Bash","input":{}}`,
			`{"type":"input_json_delta","partial_json":"{\"command\":\"`+agentsCommand+`\"}"}`, "tool_use"),
		answer: agentsClaudeSays(`{"type":"text","text":""}`,
			`{"type":"text_delta","text":"`+agentsAnswer+`"}`, "end_turn"),
	},
	"codex": {
		command: []string{
			"codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access",
			"--dangerously-bypass-hook-trust", "--disable", "plugins", "--model", "scripted",
			"-c", "model_provider=s", "-c",
			`model_providers.s={name="s",base_url="URL",env_key="OPENAI_API_KEY"}`, "go",
		},
		env:   []string{"OPENAI_API_KEY=" + agentsKey},
		hooks: ".codex/hooks.json", tool: `"name":"exec_command"`, result: `"type":"function_call_output"`,
		call: agentsCodexSays(`{"type":"function_call","call_id":"c1","name":"exec_command",` +
			`"arguments":"{\"cmd\":\"` + agentsCommand + `\"}"}`),
		answer: agentsCodexSays(`{"type":"message","role":"assistant","id":"m",` +
			`"content":[{"type":"output_text","text":"` + agentsAnswer + `"}]}`),
	},
	"gemini": {
		command: []string{"gemini", "--yolo", "--model", "gemini-2.5-flash", "-p", "go"},
		env: []string{
			"GOOGLE_GEMINI_BASE_URL=URL", "GEMINI_API_KEY=" + agentsKey, "GEMINI_CLI_TRUST_WORKSPACE=true",
		},
		hooks: ".gemini/settings.json", settings: `"security": {"auth": {"selectedType": "gemini-api-key"}},`,
		tool: `"name":"run_shell_command"`, result: `"functionResponse"`,
		call: agentsGeminiSays(`{"functionCall":{"name":"run_shell_command","args":{"command":"` +
			agentsCommand + `"}}}`),
		answer: agentsGeminiSays(`{"text":"` + agentsAnswer + `"}`),
	},
}

// serve plays the model: it calls the shell once, and keeps the request that brings the result.
func (s agentsScript) serve(next *atomic.Pointer[string]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		raw, _ := io.ReadAll(r.Body)
		body, events := string(raw), s.answer
		switch {
		case !strings.Contains(fmt.Sprint(r.Header), agentsKey):
			http.Error(w, "no key", http.StatusBadRequest)
			return
		case strings.Contains(body, s.result):
			next.CompareAndSwap(nil, &body)
		case strings.Contains(body, s.tool):
			events = s.call
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			if rest, typed := strings.CutPrefix(event, `{"type":"`); typed {
				name, _, _ := strings.Cut(rest, `"`)
				fmt.Fprintf(w, "event: %s\n", name)
			}
			fmt.Fprintf(w, "data: %s\n\n", event)
		}
	}
}

func TestAgentsHearOfTheirDenials(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	// Without a view there is no layer, and most of an agent's state folder is read-only.
	for run := range strings.FieldsSeq("claude-own codex-own gemini-own claude-shared codex-shared gemini-shared") {
		name, view, _ := strings.Cut(run, "-")
		script := agentsScripts[name]
		t.Run(run, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			bin, err := agentsFolder()
			c.Must(err)
			var next atomic.Pointer[string]
			model := httptest.NewServer(script.serve(&next))
			defer model.Close()
			fill := func(words []string) []string {
				withURL := strings.NewReplacer("=URL", "="+model.URL, `"URL"`, `"`+model.URL+`"`)
				return strings.Split(withURL.Replace(strings.Join(words, "\x00")), "\x00")
			}
			c.Env = slices.Concat(c.Env, fill(script.env), []string{c.Env[0] + ":" + bin, "SHELL=/bin/bash"})
			if view == "shared" { // so that nothing is left in the host's own
				c.Env = append(c.Env, "TMPDIR="+c.Workspace, "CLAUDE_CODE_TMPDIR="+c.Workspace)
			}
			c.Write("../"+script.hooks,
				strings.Replace(c.OK(c.Ctl("hook", name, "--print-config")), "{", "{"+script.settings, 1))
			c.Plain(agentsCommand + "; rm made.txt")

			host := model.Listener.Addr().String()
			flags := append(c.Flags("view: "+view), "--profile", name, "--allow-host", host, "--")
			r := c.Do(c.Ctl(slices.Concat([]string{"run"}, flags, fill(script.command))...))
			if r.Status != 0 || !strings.Contains(r.Out, agentsAnswer) || next.Load() == nil {
				t.Fatalf("exit status %d:\n%s%s", r.Status, r.Out, r.Err)
			}
			c.Plain("test -s made.txt")
			for _, want := range []string{
				"Permission denied", "No rule allows reading this path.", "--allow-read " + c.Home + "/notes.txt",
			} {
				if !strings.Contains(*next.Load(), want) {
					t.Errorf("the model was not told %q", want)
				}
			}
			// The agent's own start must not bury what its tools were refused.
			for _, e := range harness.Rows[audit.Event](c, "events", "--sandbox", c.Sandbox, "--denied") {
				listsRoot := name == "gemini" && e.Target == "/"
				if !e.Quiet && e.Target != c.Home+"/notes.txt" && !listsRoot {
					t.Errorf("the profile lacks something: %+v", e.Facts)
				}
			}
			start := c.Events(audit.Lifecycle, audit.Info, c.Workspace)[0]
			if view == "own" && strings.Contains(start.Reason, "through the broker") {
				t.Errorf("reads are slowed: %s", start.Reason)
			}
			before := c.Plain("cat ~/" + script.hooks)
			c.Do(c.Confined("view: "+view, "echo more >>~/"+script.hooks, "--profile", name))
			if after := c.Plain("cat ~/" + script.hooks); after != before {
				t.Errorf("the settings that count outside have become %s", after)
			}
		})
	}
}
