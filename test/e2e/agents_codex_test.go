//go:build e2e

package e2e

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

// codexCommand returns the arguments of the agentctl command that the manual gives for Codex.
func codexCommand(c *harness.Case) []string {
	c.Helper()
	manual, err := os.ReadFile("docs/agents.md")
	c.Must(err)
	line := regexp.MustCompile(`(?m)^agentctl (run --profile codex -- codex .*)$`).FindSubmatch(manual)
	if line == nil {
		c.Fatal("the manual has no command for Codex")
	}
	return strings.Fields(string(line[1]))
}

func TestCodexOnATerminalRunsItsCommandsInside(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	bin, err := agentsFolder()
	c.Must(err)
	var next atomic.Pointer[string]
	model := httptest.NewServer(agentsScripts["codex"].serve(&next))
	defer model.Close()
	c.Env = append(c.Env, "OPENAI_API_KEY="+agentsKey, c.Env[0]+":"+bin, "SHELL=/bin/bash")
	c.Write("../.codex/config.toml", fmt.Sprintf(`model = "scripted"
model_provider = "s"
model_providers.s = {name = "s", base_url = %q, env_key = "OPENAI_API_KEY"}
projects.%q.trust_level = "trusted"
`, model.URL, c.Workspace))

	// A session outside has left its server running.
	c.Start(c.Command(bin+"/codex", "app-server", "--listen", "unix://"))
	var socket string
	c.Until("the server to listen", func() bool {
		socket, err = filepath.EvalSymlinks(c.Home + "/.codex/app-server-control/app-server-control.sock")
		return err == nil
	})
	// Codex keeps the socket in a folder of its own in /tmp.
	defer c.Plain("rm -f " + harness.Quote(socket) + "*; rmdir --ignore-fail-on-non-empty " + filepath.Dir(socket))
	converse := func(command ...string) (pid int) {
		next.Store(nil)
		cmd := c.Command("env",
			append([]string{"TERM=xterm", "sh", "-c", `stty rows 40 cols 120; exec "$@"`, "-"}, command...)...)
		startOnTTY(c, cmd).press("", agentsAnswer)
		return cmd.Process.Pid
	}

	pid := converse("codex", "--sandbox", "danger-full-access", "go")
	if strings.Contains(*next.Load(), "Permission denied") {
		t.Fatal("the command fails unconfined")
	}
	wantFailure(c, c.Attach(pid, "", "--profile", "codex"), 1, "--no-daemon")

	documented := codexCommand(c)
	command := append([]string{"agentctl", documented[0], "--allow-host", model.Listener.Addr().String()},
		documented[1:]...)
	converse(append(command, "go")...)
	if !strings.Contains(*next.Load(), "Permission denied") {
		t.Error("the command ran outside the sandbox")
	}
}
