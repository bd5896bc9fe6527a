//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/agentd/agentd/test/internal/harness"
)

var installAct = sync.OnceValues(func() (string, error) {
	program, err := exec.Command("test/act").Output()
	if err != nil {
		return "", fmt.Errorf("test/act: %w", err)
	}
	return harness.Rig.Install(strings.TrimSpace(string(program)), "act")
})

// job is what act has made of a workflow.
type job struct {
	// log is all that it printed, and summary the job's.
	log, summary string
	// These are by the step's id. A post step's is "post ID".
	output, result map[string]string
}

// The first step stands in for actions/checkout. The workspace then holds the action, as it does for "uses: ./".
const workflowStart = `
on: push
jobs:
  test:
    runs-on: self-hosted
    steps:
- run: cp -a "$SOURCE"/. .
`

// runJob has act run some steps on this host, with no container.
func runJob(c *harness.Case, steps string, flags ...string) job {
	c.Helper()
	act, err := installAct()
	c.Must(err)
	scripts, err := filepath.Glob("packaging/ci/*")
	c.Must(err)
	for _, name := range append(scripts, "action.yml") {
		text, err := os.ReadFile(name)
		c.Must(err)
		c.Write("agentd/"+name, string(text))
	}
	head, list, _ := strings.Cut(workflowStart+strings.TrimSpace(steps), "steps:")
	workflow := c.Write("../test.yml", head+"steps:"+strings.ReplaceAll(list, "\n", "\n      "))
	c.Plain(`git init -q; git remote add origin https://example.test/acme/app
		git add -A; git -c user.name=n -c user.email=e@example.test commit -qm first`)
	cmd := c.Command(act, "push", "--json", "--workflows", workflow, "--platform", "self-hosted=-self-hosted",
		"--eventpath", c.Write("../event.json", `{"note": "from the event"}`), "--env", "SOURCE="+c.Workspace,
		"--env", "GITHUB_REPOSITORY=acme/app", "--env", "GITHUB_RUN_ID=7",
		"--no-cache-server", "--container-daemon-socket", "-")
	cmd.Args = append(cmd.Args, flags...)
	cmd.Env = append(cmd.Env, "ACT_DISABLE_VERSION_CHECK=1")
	r := c.Do(cmd)
	j := readJob(r.Err + r.Out)
	c.Cleanup(func() {
		if c.Failed() {
			c.Logf("act said:\n%s", j.log)
		}
	})
	return j
}

func readJob(printed string) job {
	j := job{output: map[string]string{}, result: map[string]string{}}
	for line := range strings.Lines(printed) {
		var entry struct {
			Msg, Stage, StepResult, Command, Content string
			StepID                                   []string
		}
		if json.Unmarshal([]byte(line), &entry) != nil {
			entry.Msg = line
		}
		message := strings.TrimSuffix(entry.Msg, "\n") + "\n"
		j.log += message
		if entry.Command == "summary" {
			j.summary += message
		}
		if len(entry.StepID) == 0 {
			continue
		}
		id := entry.StepID[0]
		if entry.Stage == "Post" {
			id = "post " + id
		}
		j.output[id] += message
		j.result[id] = cmp.Or(entry.StepResult, j.result[id])
	}
	return j
}

func (j job) wantSuccess(c *harness.Case) {
	c.Helper()
	for id, result := range j.result {
		if result == "failure" {
			c.Fatalf("the step %s failed", id)
		}
	}
	wantText(c, j.log, "Job succeeded")
}

func wantNoText(c *harness.Case, got string, parts ...string) {
	c.Helper()
	for _, part := range parts {
		if strings.Contains(got, part) {
			c.Errorf("%q is in:\n%s", part, got)
		}
	}
}
