//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cli/doctor"
	"github.com/agentd/agentd/test/internal/harness"
)

func TestCLIWithoutADaemon(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Env = append(c.Env, api.SocketVariable+"="+c.Home+"/none.sock")
	c.Write("bad.yaml", "version: 1\nnet: {}\n")
	for _, row := range []struct {
		command  string
		status   int
		out, err string
	}{
		{"agentctl --version", 0, "agentctl version", ""},
		{"agentctl run --help", 0, "Examples:", ""},
		{"agentctl help events", 0, "Examples:", ""},
		{"agentctl help evnts", 2, "", "events"},
		{"agentctl evnts", 2, "", "events"},
		{"agentctl kill", 2, "", "agentctl kill SANDBOX"},
		{"agentctl completion bash", 0, "complete -o", ""},
		{"agentctl completion tcsh", 2, "", "bash"},
		{"agentctl __complete run --profile s", 0, "strict", ""},
		{"agentctl check write made", 0, "allow write " + c.Workspace + "/made", ""},
		{"agentctl check read ../.ssh/id_ed25519", 1, "deny read " + c.Home + "/.ssh/id_ed25519", ""},
		{"agentctl check --json --allow-host ok.test connect ok.test:22", 1, `"verdict":"deny"`, ""},
		{"agentctl check syscall unmae", 2, "", "unmae"},
		{"agentctl check --policy bad.yaml", 2, "", "bad.yaml:2"},
		{"agentctl events --since soon", 2, "", "10m"},
		{"agentctl ps", 1, "", "none.sock"},
		{"agentctl doctor", 1, "To fix:", ""},
		{"agentd --help", 0, "Examples:", ""},
		{"agentd --sokcet x", 2, "", "--help"},
	} {
		words := strings.Fields(row.command)
		r := c.Do(c.Command(words[0], words[1:]...))
		if r.Status != row.status || !strings.Contains(r.Out, row.out) || row.out == "" && r.Out != "" ||
			!strings.Contains(r.Err, row.err) {
			t.Errorf("%s: %+v", row.command, r)
		}
	}
}

func TestCLIDoctor(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	passed := ""
	for _, f := range harness.Rows[doctor.Finding](c, "doctor") {
		if f.Status == doctor.OK {
			passed += f.Check + " "
		} else if f.Status == doctor.Fail || f.Remedy == "" {
			t.Errorf("%+v", f)
		}
	}
	wantText(c, passed, "daemon", "engine", "reads", "writes", "network", "sockets", "signals", "syscalls", "view")
}
