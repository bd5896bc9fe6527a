package agent

import (
	"bytes"
	"encoding/json"
	"path"
	"slices"
	"strings"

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
	s.giveClaudeSettings()
}

// giveClaudeSettings turns its own sandbox off and the hook on. Of several --settings only the last counts.
func (s *Session) giveClaudeSettings() {
	const flag = "--settings"
	i := slices.IndexFunc(s.Args, func(arg string) bool { return arg == flag || strings.HasPrefix(arg, flag+"=") })
	if i < 0 {
		i = 1
		s.prepend(flag, "{}")
	}
	if given, joined := strings.CutPrefix(s.Args[i], flag+"="); joined {
		s.Args = slices.Replace(s.Args, i, i+1, flag, given)
	}
	if i+1 == len(s.Args) { // Claude Code says what is missing
		return
	}
	text, err := editJSON([]byte(s.Args[i+1]), func(d *document) error {
		d.setDefault("sandbox", "enabled", "false")
		return d.addHooks("claude", claudeEvents)
	})
	var line bytes.Buffer
	if err != nil || json.Compact(&line, text) != nil {
		// A file's text may hold secrets, which must not become an argument.
		s.Warnings = append(s.Warnings, "your --settings takes the place of agentctl's; "+
			"unless you have run agentctl setup claude, the hook is off")
		return
	}
	s.Args[i+1] = line.String()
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
