package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestEnviron(t *testing.T) {
	p := mustLoad(t, request(`version: 1
env:
  keep: [ANTHROPIC_API_KEY]
  drop: ["MYCORP_*"]
  set: {CI: true, OWN_TOKEN: a, SCRATCH: $PRIVATE/a}`), nowhere)
	stay := []string{"PATH=/usr/bin", "PWD=/a", "ANTHROPIC_API_KEY=sk-ant-" + strings.Repeat("a", 30),
		"MAX_THINKING_TOKENS=1", "KEYMAP=us", "GIT_AUTHOR_NAME=a"}
	leave := []string{"GITHUB_TOKEN=a", "npm_config_password=a", "AWS_SECRET_ACCESS_KEY=a", "SSH_AUTH_SOCK=/a",
		"MYCORP_A=", "DB=postgres://a:b@db.example"}
	kept, dropped := p.EnvRules(nil).Environ(slices.Concat(stay, leave, []string{"CI=false"}))
	if want := append(stay, "CI=true", "OWN_TOKEN=a", "SCRATCH=/nowhere/private/a"); !slices.Equal(kept, want) {
		t.Errorf("kept %q, want %q", kept, want)
	}
	want := "GITHUB_TOKEN npm_config_password AWS_SECRET_ACCESS_KEY SSH_AUTH_SOCK MYCORP_A DB"
	if got := strings.Join(dropped, " "); got != want {
		t.Errorf("dropped %s, want %s", got, want)
	}
}

func TestKeepDoesNotLiftAFileThatExtendsIt(t *testing.T) {
	p := mustLoad(t, request("version: 1\nextends: [a.yaml]\nenv: {drop: [A]}", "a.yaml", bare+"env: {keep: [A]}"),
		nowhere)
	if kept, _ := p.Environ([]string{"A=a"}); len(kept) > 0 {
		t.Errorf("kept %q", kept)
	}
}
