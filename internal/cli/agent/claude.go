package agent

import (
	"encoding/json"
	"path"
	"slices"

	"github.com/agentd/agentd/policy"
)

var claude = Agent{
	Name: "claude", Title: "Claude Code", HookFile: claudeSettings,
	Events: claudeEvents, Failure: claudeEvents[1],
	prepare: prepareClaude, endpoint: claudeEndpoint,
}

var claudeEvents = []string{"PostToolUse", "PostToolUseFailure"}

const (
	claudeSettings = "~/.claude/settings.json"
	claudeManaged  = "/etc/claude-code"
	claudeKey      = "ANTHROPIC_API_KEY"
)

func prepareClaude(s *Session, u User) {
	settings := u.Locate(claudeSettings)
	s.carry(settings, settings)
	// The profile has Claude Code keep this file in its state folder, and so in the layer.
	state := s.carry(u.Locate("~/.claude.json"), path.Join(u.Locate("~/.claude"), ".claude.json"))
	answerForPlaceholder(at(state, "customApiKeyResponses"), u.Getenv(claudeKey))

	managed, _ := readTree(claudeManaged + "/managed-mcp.json") // most have none
	for _, source := range []tree{managed, state, at(state, "projects", u.Workspace)} {
		s.allowServers(u, at(source, "mcpServers"))
	}

	var own struct {
		Hooks   map[string][]hookGroup `json:"hooks"`
		Sandbox struct {
			Enabled bool `json:"enabled"`
		} `json:"sandbox"`
	}
	own.Hooks = hooksFor("claude", claudeEvents)
	text, _ := json.Marshal(own) // it has only text
	s.prepend("--settings", string(text))
}

// answerForPlaceholder repeats what the user has said to "use this API key?". Claude Code knows a key by its end.
func answerForPlaceholder(answers tree, key string) {
	const known = 20
	end := func(s string) string { return s[max(len(s)-known, 0):] }
	for _, answer := range []string{"approved", "rejected"} {
		keys, _ := answers[answer].([]any)
		if key != "" && slices.Contains(keys, any(end(key))) {
			answers[answer] = append(keys, end(policy.Credential{Env: claudeKey}.Placeholder()))
		}
	}
}

// claudeEndpoint follows Claude Code, to which the variables in its settings count for more than its environment.
func claudeEndpoint(u User, variable string) string {
	if variable != "ANTHROPIC_BASE_URL" {
		return ""
	}
	for _, file := range []string{claudeManaged + "/managed-settings.json", u.Locate(claudeSettings)} {
		settings, _ := readTree(file) // then it has none
		if url, _ := at(settings, "env")[variable].(string); url != "" {
			return url
		}
	}
	return ""
}
