package cli

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/cli/agent"
	"github.com/agentd/agentd/internal/cli/stdio"
	"github.com/agentd/agentd/internal/cli/workflow"
	"github.com/agentd/agentd/internal/enter/launch"
	"github.com/agentd/agentd/policy"
)

const githubCommandName = "github-action"

// githubCommand is the GitHub Action, once packaging/ci has provided a daemon.
func githubCommand() *cobra.Command {
	cmd := &cobra.Command{Use: githubCommandName, Short: "Do the work of the GitHub Action", Hidden: true}
	cmd.AddCommand(&cobra.Command{
		Use: "main ACTION-FOLDER", Short: "Run the script, or else set the job up", Args: oneArgument,
		RunE: func(_ *cobra.Command, args []string) error { return annotated(githubMain(args[0])) },
	}, &cobra.Command{
		Use: "post FOLDER", Short: "End the job's sandboxes, and report on them", Args: oneArgument,
		RunE: func(_ *cobra.Command, args []string) error { return annotated(githubPost(args[0])) },
	}, &cobra.Command{
		Use: "shim FOLDER AGENT [ARG...]", Short: "Run an agent as the job was set up to", Args: cobra.MinimumNArgs(2),
		DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			return statusAfterSaying(githubShim(args[0], args[1], args[2:]))
		},
	})
	return cmd
}

// annotated has the runner show an error as the step's.
func annotated(err error) error {
	if _, isStatus := errors.AsType[exitStatus](err); isStatus || err == nil {
		return err
	}
	workflow.Annotate("error", err.Error())
	return exitStatus(launch.StatusNotConfined)
}

// statusAfterSaying ends as run does, but prints an error at once.
func statusAfterSaying(err error) exitStatus {
	if status, isStatus := errors.AsType[exitStatus](err); isStatus || err == nil {
		return status
	}
	say("%v", err)
	return launch.StatusNotConfined
}

func githubMain(action string) error {
	use, err := workflow.Begin(action)
	if err != nil {
		return err
	}
	if !use.SetsUp {
		return githubScript(use, workflow.Input("run"))
	}
	// A mistake is to show in this step, and not in the one that starts an agent.
	if _, err := connect(); err != nil {
		return err
	}
	if _, err := runnerFor(use).compile(&organisationFlags{}); err != nil {
		return err
	}
	return use.SetUp(agent.Names(), []string{ownPath(), githubCommandName, "shim"})
}

func runnerFor(use workflow.Use) *runner {
	r := &runner{draft: use.Draft, failOnDenial: use.FailOnDenial}
	r.workspace = use.Workspace
	r.input.Policy = use.Policy
	r.input.Profiles = use.Profiles
	r.input.AllowHost = use.Hosts
	r.input.AuditOnly = use.AuditOnly
	return r
}

func githubScript(use workflow.Use, script string) error {
	r := runnerFor(use)
	r.name = "step-" + strings.ToLower(rand.Text()[:8])
	if err := errors.Join(os.Chdir(use.Workspace), workflow.SetOutput("sandbox", r.name)); err != nil {
		return err
	}
	workflow.ForgetInputs()
	step, err := use.Enter()
	if err != nil {
		return err
	}
	command, err := step.Command(script)
	if err != nil {
		return err
	}
	output, err := stdio.Divert(func(out io.Writer, in io.Reader) error {
		return workflow.Relay(out, in, use.Job.NoteSecret)
	}, syscall.Stdout, syscall.Stderr)
	if err != nil {
		return err
	}
	status := r.runStep(step, command)
	if err := output.End(); err != nil {
		return err
	}
	if status != 0 { // the runner names the status only of its own scripts
		workflow.Annotate("error", "the step ended with "+status.Error())
	}
	if use.OwnsJob() {
		summarize(use)
	}
	return status
}

func githubShim(folder, name string, args []string) error {
	a, known := agent.Named(name)
	if !known {
		return usagef("there is no agent %q", name)
	}
	if needOutside() != nil {
		return becomeAgent(name, args)
	}
	use, err := workflow.Load(folder)
	if err != nil {
		return err
	}
	step, err := use.Enter()
	if err != nil {
		return err
	}
	for _, fds := range outputStreams() {
		output, err := stdio.Divert(func(out io.Writer, in io.Reader) error {
			return workflow.Defuse(out, in, use.Job.NoteSecret)
		}, fds...)
		if err != nil {
			return err
		}
		defer output.End() //nolint:errcheck // a caller may stop reading, and the agent has then been told
	}
	r := runnerFor(use)
	r.agent = &a
	return r.runStep(step, args)
}

// outputStreams keeps the two apart, since the caller may parse one. If they lead to one place, they are one stream:
// pieces of lines from two could add up to a command.
func outputStreams() [][]int {
	out, _ := os.Stdout.Stat() // nil is the same as no file
	errs, _ := os.Stderr.Stat()
	if os.SameFile(out, errs) {
		return [][]int{{syscall.Stdout, syscall.Stderr}}
	}
	return [][]int{{syscall.Stdout}, {syscall.Stderr}}
}

// becomeAgent is for a shim that is started in a sandbox, as by agentctl claude.
func becomeAgent(name string, args []string) error {
	if err := workflow.LeaveShims(); err != nil {
		return err
	}
	program, err := exec.LookPath(name)
	if err != nil {
		say("%s is not on the PATH, as far as the sandbox may read that; install it, or add --allow-read", name)
		return exitStatus(launch.StatusNotFound)
	}
	return syscall.Exec(program, append([]string{name}, args...), os.Environ())
}

// exposesTemp tries the step's policy out. A mistake in that is for the start to report.
func exposesTemp(step *workflow.Step) bool {
	trial := runnerFor(step.Use)
	step.AddTo(&trial.input, false)
	client, err := connect()
	if err != nil || trial.takeDefaults(client) != nil || trial.load(self(), step.Workspace) != nil {
		return true
	}
	rules, err := policy.Parse(&trial.input, nil)
	if err != nil {
		return true
	}
	if rules, _, err = rules.Bind(siteOf(self(), step.Workspace)); err != nil {
		return true
	}
	p, err := policy.Compile(rules)
	return err != nil || step.Exposes(p)
}

// runStep says all that there is to say itself, since that may quote the sandbox and so must be relayed.
func (r *runner) runStep(step *workflow.Step, args []string) exitStatus {
	step.AddTo(&r.input, exposesTemp(step))
	status := statusAfterSaying(r.runAndReport(args))
	if err := step.Leave(say); err != nil {
		say("%v", err)
		return max(status, 1)
	}
	return status
}
