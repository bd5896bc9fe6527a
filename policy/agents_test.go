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

func TestAgentsAreFoundByEitherPath(t *testing.T) {
	agents, err := CompileAgents([]Agent{{"{one,two}", true}, {"/nowhere/*/versions", false}, {"/nowhere/link", true}})
	must(t, err)
	for paths, want := range map[[2]string]string{
		{"/a/one", "./x"}:                           "{one,two}",
		{"/a/x", "two"}:                             "{one,two}",
		{"/a/x", "../b/two"}:                        "{one,two}",
		{"/a/agentd-shims/one", "agentd-shims/one"}: "",
		{"/a/one", "/a/agentd-shims/one"}:           "{one,two}",
		{"/a/one/x", "one/x"}:                       "",
		{"/nowhere/u/versions/2", "x"}:              "/nowhere/*/versions",
		{"/nowhere/u/versions/2", "/b/one"}:         "{one,two}",
		{"/a/x", "/nowhere/link"}:                   "/nowhere/link",
		{"/a/x", "nowhere/link"}:                    "",
		{"/a/x", "/nowhere/u/versions/../../../x"}:  "",
	} {
		if agent, _ := agents.Find(paths[0], paths[1]); agent.Command != want {
			t.Errorf("%q: found %q, want %q", paths, agent.Command, want)
		}
	}
}
