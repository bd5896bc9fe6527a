//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

func TestCodexOnATerminalRunsItsCommandsInside(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	m := serveBatch(c, "codex")
	bin, err := agentsFolder()
	c.Must(err)
	trust := fmt.Sprintf("\nmodel = 'scripted'\nprojects.%q.trust_level = 'trusted'", c.Workspace)
	c.Plain("echo " + harness.Quote(trust) + " >>~/.codex/config.toml")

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
		m.mu.Lock()
		m.heard = nil
		m.mu.Unlock()
		cmd := c.Command("env",
			append([]string{"TERM=xterm", "sh", "-c", `stty rows 40 cols 120; exec "$@"`, "-"}, command...)...)
		startOnTTY(c, cmd).press("", modelAnswer)
		return cmd.Process.Pid
	}

	pid := converse("codex", "--sandbox", "danger-full-access", "go")
	if strings.Contains(m.after(0), "Permission denied") {
		t.Fatal("the command fails unconfined")
	}
	wantFailure(c, c.Attach(pid, "", "--profile", "codex"), 1, "--no-daemon")

	converse("agentctl", "codex", "go")
	if !strings.Contains(m.after(0), "Permission denied") {
		t.Error("the command ran outside the sandbox")
	}
}
