//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

func TestEnvIsScrubbed(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	dropped := []string{
		"GITHUB_TOKEN=hidden", "db_password=hidden", "SSH_AUTH_SOCK=/hidden", "MYCORP_ID=hidden", "MODE=hidden",
		"HARMLESS=ghp_hidden" + strings.Repeat("a1", 15), "DATABASE=postgres://app:hidden@db.test/app",
	}
	kept := []string{"EDITOR=vi", "BLANK=", "ODD=a=b\n\xff", "MODEL_API_KEY=wanted", "MAX_OUTPUT_TOKENS=9"}
	c.Env = slices.Concat(c.Env, dropped, kept)
	wantText(c, c.Plain("env"), dropped...)

	const policy = `env: {keep: [MODEL_API_KEY], drop: ["MYCORP_*"], set: {MODE: test}}`
	out := c.Allowed(policy, "cat /proc/$$/environ; cat /proc/$PPID/environ || true")
	for _, entry := range append(kept, "MODE=test", "HOME="+c.Home) {
		if !slices.Contains(strings.Split(out, "\x00"), entry) {
			t.Errorf("%q is missing", entry)
		}
	}
	if strings.Contains(out, "hidden") || strings.Contains(strings.ToLower(out), "proxy") {
		t.Errorf("the sandbox sees %q", out)
	}
}
