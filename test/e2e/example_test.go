//go:build e2e

package e2e

import (
	"slices"
	"testing"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/test/internal/harness"
)

func TestExampleHarness(t *testing.T) {
	harness.HostOnly(t)
	c := harness.New(t)
	program, err := harness.Rig.Install("examples/harness.py", "harness.py")
	c.Must(err)
	c.Env = append(c.Env, "DEPLOY_TOKEN="+harness.Secret)
	c.Plain(readKey)
	p := attachStart(c, c.Command("python3", program))
	own := func() []api.Sandbox {
		return slices.DeleteFunc(harness.Rows[api.Sandbox](c, "ps"), func(s api.Sandbox) bool {
			return s.Workspace != c.Workspace
		})
	}

	p.ask(`echo "kept[$DEPLOY_TOKEN]" >file; sleep 600 >/dev/null 2>&1 & echo $! >pid`, "[exit 0]")
	p.ask("cat file", "kept[]")
	p.expect("[exit 0]")
	if idle := own(); len(idle) != 1 || idle[0].State != api.Paused || idle[0].Processes != 2 {
		t.Errorf("between commands ps lists %+v", idle)
	}
	p.ask("kill $(cat pid)", "[exit 0]")
	p.ask(readKey, "[exit 1]")
	p.in.Close()
	p.expect("refused: read " + c.Home + "/.ssh/id_ed25519")
	p.finish()
	if len(own()) != 0 {
		t.Error("the sandbox is still there")
	}
}
