package policy

import "testing"

func TestAgentProfilesProtectWhatRunsOutside(t *testing.T) {
	for profile, want := range map[string]map[string]string{
		"claude": {".claude/projects/a": "rwd", ".claude/settings.json": "r", ".claude/plugins/a": "r",
			".claude.json": "r", ".codex/auth.json": ""},
		"codex": {".codex/sessions/a": "rwd", ".codex/config.toml": "r", ".codex/hooks.json": "r",
			".agents/skills/a": "r", ".claude/a": ""},
		"gemini": {".gemini/tmp/a": "rwd", ".gemini/settings.json": "r", ".gemini/extensions/a": "r",
			".gemini/tmp/bin/rg": "r", ".claude/a": ""},
	} {
		wantRights(t, mustLoad(t, &Spec{Profile: profile}, nowhere), "/nowhere/home", want)
	}
	dir := mustLoad(t, &Spec{Profile: "claude"}, nowhere).SetEnv["CLAUDE_CONFIG_DIR"]
	if dir != "/nowhere/home/.claude" {
		t.Errorf("CLAUDE_CONFIG_DIR is %q", dir)
	}
}
