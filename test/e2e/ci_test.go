//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

func TestReport(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("old.txt", "")
	c.Allowed("", "echo >new.txt; rm old.txt; curl -sS http://ok.test/ >/dev/null; ! cat ~/.ssh/id_ed25519",
		"--allow-host", "ok.test")
	wantText(c, c.OK(c.Ctl("report", c.Sandbox)), "written ./new.txt", "deleted ./old.txt", "- ok.test:80",
		"- /usr/bin/curl", "read "+c.Home+"/.ssh/id_ed25519: This holds credentials.", "Refused: 1", "ran for")
	wantFailure(c, c.Do(c.Ctl("report", "never-ran")), 1, "no sandbox")
	wantFailure(c, c.Do(c.Ctl("report", c.Sandbox, "--format", "pdf")), 2, "markdown")
	other := harness.NewAs(t, 1501)
	wantFailure(other, other.Do(other.Ctl("report", c.Sandbox)), 1, "no sandbox")
	// An id means its sandbox, even if another has taken it for a name.
	id, root := c.Denied(audit.File, c.Home+"/.ssh/id_ed25519").Sandbox.ID, harness.NewAs(t, 0)
	other.OK(other.Ctl("run", "--name", id, "--", "true"))
	wantText(root, root.OK(root.Ctl("report", id)), "Refused: 1")
}

func readYAML[T any](c *harness.Case, name string) (value T) {
	c.Helper()
	text, err := os.ReadFile(name)
	c.Must(err)
	c.Must(yaml.Unmarshal(text, &value))
	return value
}

func TestGitLabRecipe(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	job := readYAML[map[string]struct {
		Script      []string
		AfterScript []string `yaml:"after_script"`
	}](c, "examples/gitlab-ci.yml")["test"]
	c.Write("Makefile", "check:\n\ttouch built\n")
	script := strings.Join(append(job.Script, job.AfterScript...), "\n")
	c.Env = append(c.Env, "CI_JOB_ID=7")
	c.Plain(strings.ReplaceAll(script, "/etc/agentd/ci.yaml", c.Write("../ci.yaml", "version: 1\nextends: [strict]\n")))
	wantText(c, c.Plain("cat agentd-report.md"), "written `./built`")
}
