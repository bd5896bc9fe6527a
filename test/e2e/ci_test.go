//go:build e2e

package e2e

import (
	"os"
	"regexp"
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

// runAction does with action.yml what a runner would.
func runAction(c *harness.Case, inputs map[string]string) (r harness.Result, summary string) {
	c.Helper()
	action := readYAML[struct {
		Inputs map[string]struct{ Default string }
		Runs   struct {
			Steps []struct {
				Run string
				Env map[string]string
			}
		}
	}](c, "action.yml")
	script, err := os.ReadFile("packaging/ci/action.sh")
	c.Must(err)
	c.Must(os.Chmod(c.Write("../action/packaging/ci/action.sh", string(script)), 0o755))
	step := action.Runs.Steps[0]
	cmd := c.Command("bash", "-c", step.Run)
	cmd.Env = append(cmd.Env, "GITHUB_ACTION_PATH="+c.Home+"/action")
	for _, file := range []string{"GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"} {
		cmd.Env = append(cmd.Env, file+"="+c.Write("../temp/"+file, ""))
	}
	for variable, expression := range step.Env {
		input := strings.TrimSuffix(strings.TrimPrefix(expression, "${{ inputs."), " }}")
		value, given := inputs[input]
		if !given {
			value = action.Inputs[input].Default
		}
		cmd.Env = append(cmd.Env, variable+"="+value)
	}
	r = c.Do(cmd)
	return r, c.Plain("cat ../temp/GITHUB_STEP_SUMMARY ../temp/GITHUB_ENV")
}

func TestAction(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	inputs := map[string]string{
		"allow-hosts": "*.example.org\n ok.test\n",
		"run":         `curl -sS http://ok.test/; echo PLANTED=1 >>"$GITHUB_ENV" || true`,
	}
	r, summary := runAction(c, inputs)
	paused := regexp.MustCompile(`(?s)^::stop-commands::(\w{26,})\nhello.*\n::(\w+)::\n$`).FindStringSubmatch(r.Out)
	if r.Status != 0 || paused == nil || paused[1] != paused[2] {
		t.Errorf("%+v", r)
	}
	wantText(c, summary, "### Sandbox `step-", "`ok.test:80`", "write `"+c.Home+"/temp/GITHUB_ENV`")
	if strings.Contains(summary, "\nPLANTED") {
		t.Error("the script set a variable for later steps")
	}
	for _, row := range []struct {
		input, value string
		status       int
	}{
		{"fail-on-denial", "true", 123}, {"fail-on-denial", "yes", 125}, {"run", "exit 7", 7}, {"run", "", 125},
		{"profile", "nonesuch", 125},
		{"policy", c.Write("../wide.yaml", "version: 1\nfiles: {write: [~/temp]}\n"), 125},
	} {
		r, _ := runAction(c, map[string]string{"run": "! cat ~/notes.txt", row.input: row.value})
		if r.Status != row.status {
			t.Errorf("%s: %s: %+v", row.input, row.value, r)
		}
	}
}

func TestActionMasksSecrets(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	const secret = "Open_Sesame_7f3a"
	c.Write("secret", secret)
	r, summary := runAction(c, map[string]string{
		"run": `s=$(cat secret); echo "::add-mask::$s"; echo "::add-path::/planted"; ` +
			`touch "file-$s" "$(printf %090d)$s$(printf %0140d)"`,
	})
	token, _, _ := strings.Cut(strings.TrimPrefix(r.Out, "::stop-commands::"), "\n")
	stop, resume := "::stop-commands::"+token+"\n", "::"+token+"::\n"
	want := stop + resume + "::add-mask::" + secret + "\n" + stop + "::add-path::/planted\n" + resume
	if r.Status != 0 || r.Out != want {
		t.Errorf("got %+v, want %q", r, want)
	}
	// The long name is cut in the middle of the secret.
	wantText(c, summary, "`./file-***`", "0***0")
	if strings.Contains(summary, secret[:6]) {
		t.Errorf("the secret is in:\n%s", summary)
	}
}

// With "uses: ./" the action's own script lies in the workspace, and bash reads a script as it goes.
func TestActionOutlivesChangesToItsScript(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	r, summary := runAction(c, map[string]string{
		"policy": c.Write("../own.yaml", "version: 1\nfiles: {write: [~/action]}\n"),
		"run":    `for _ in {1..2000}; do echo 'echo changed'; done >~/action/packaging/ci/action.sh; exit 125`,
	})
	if r.Status != 125 || strings.Contains(r.Out, "changed") {
		t.Errorf("status %d: %.200s", r.Status, r.Out)
	}
	wantText(c, summary, "action.sh")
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
