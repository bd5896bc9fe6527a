package cli

import (
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

const failOnDenialUsage = "exit 123 if the command succeeds but was refused something"

// starting is what a start is doing when it takes long.
const starting = "preparing the sandbox; a first checkpoint copies the workspace"

// runFlags are those that only run has.
type runFlags struct {
	name           string
	draft, discard bool
}

func runCommand() *cobra.Command {
	var f policyFlags
	var own runFlags
	var failOnDenial bool
	cmd := &cobra.Command{
		Use: "run [flags] -- COMMAND [ARG...]", Short: "Run a command confined", Args: needsCommandAt(0),
		Long: `Run COMMAND confined from its first instruction. When it exits, what it left running is killed.

The exit status is the command's, or 128+N for signal N; 123 with --fail-on-denial; 124 at the time
limit; 125 if it was not started; 126 if it cannot be executed; 127 if it was not found.`,
		Example: `  agentctl run -- make test
  agentctl run --allow-host api.example.com --allow-read ~/data -- my-agent
  agentctl run --draft -- my-agent
  agentctl run --profile review -- git log`,
		RunE: func(_ *cobra.Command, args []string) error {
			switch {
			case own.discard && !own.draft:
				return usagef("--discard throws a draft away; give --draft too")
			case own.draft && f.input.Checkpoint != nil && *f.input.Checkpoint:
				return usagef("a draft leaves the workspace as it is, so it needs no checkpoint; give one of the two")
			}
			o, err := run(&f, own, args)
			if err != nil {
				return err
			}
			status := o.report(failOnDenial)
			if o.keeps != "" && o.summaryErr == nil {
				if err := sayChanges(o.client, o.id); err != nil {
					say("%v", err)
				}
			}
			return status
		},
	}
	cmd.Flags().SetInterspersed(false)
	f.register(cmd, "the current folder")
	f.registerCheckpoint(cmd)
	cmd.Flags().Var(nonEmpty{&own.name}, "name", "call the sandbox `NAME`")
	cmd.Flags().BoolVar(&own.draft, "draft", false, "keep the changes to the workspace aside, for agentctl apply")
	cmd.Flags().BoolVar(&own.discard, "discard", false, "with --draft, sum the draft up and throw it away at the end")
	cmd.Flags().BoolVar(&failOnDenial, "fail-on-denial", false, failOnDenialUsage)
	return cmd
}

func needsCommandAt(index int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) <= index || args[index] == "" {
			return fmt.Errorf("no command was given; write agentctl %s", cmd.Use)
		}
		return nil
	}
}

// run runs a command in a new sandbox, and then ends that, even if the command could not be started.
func run(f *policyFlags, own runFlags, args []string) (outcome, error) {
	client, user, err := connectFor(f)
	if err != nil {
		return outcome{}, err
	}
	l, err := startLauncher(client, args, user, f.otherUser() != "")
	if err != nil {
		return outcome{}, err
	}
	joined, err := l.create(f, own, user.Home)
	if err != nil {
		l.Abandon()
		return outcome{}, err
	}
	status, err := l.confineAndRun(joined)
	o := awaitOutcome(joined.Sandbox.ID, status, client.Kill)
	o.client, o.keeps = client, joined.Sandbox.Keeps
	return o, err
}

// create asks the daemon for a new sandbox around the launcher.
func (l *launcher) create(f *policyFlags, own runFlags, home string) (api.Joined, error) {
	if err := f.load(home); err != nil {
		return api.Joined{}, err
	}
	values, warnings := f.input.CredentialValues(os.Getenv)
	sayEach(warnings)
	if err := l.withhold(values); err != nil {
		return api.Joined{}, err
	}
	registries, err := l.findLogins(&f.input, home)
	if err != nil {
		return api.Joined{}, err
	}
	defer whileWaiting(starting)()
	return l.client.Create(api.CreateMessage{
		JoinMessage: l.joinCall(), Name: own.name, Policy: f.input, Workspace: f.workspace, Home: home,
		Env: policy.SiteVariables(l.env), Client: ownPath(), Credentials: values, Registries: registries,
		Draft: own.draft, Throwaway: own.discard,
	})
}

func execCommand() *cobra.Command {
	var failOnDenial bool
	cmd := &cobra.Command{
		Use: "exec [flags] SANDBOX -- COMMAND [ARG...]", Short: "Run one more command in a sandbox",
		Long: `Run COMMAND in a running sandbox, as its user. It starts in the current folder if that lies in
the workspace, and otherwise in the workspace. What it leaves running stays. Exit statuses are run's.`,
		Example: "  agentctl exec build -- go test ./...",
		Args:    needsCommandAt(1), ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			client, sandbox, err := connectTo(args[0])
			if err != nil {
				return err
			}
			before, err := client.Summary(sandbox.ID)
			if err != nil {
				return err
			}
			changeUser := os.Getuid() == 0 && (sandbox.UID != 0 || int(sandbox.GID) != os.Getgid())
			l, err := startLauncher(client, args[1:], sandbox.User, changeUser)
			if err != nil {
				return err
			}
			joined, err := l.join(sandbox)
			if err != nil {
				l.Abandon()
				return err
			}
			status, err := l.confineAndRun(joined)
			if err != nil {
				return err
			}
			return awaitOutcome(sandbox.ID, status, client.Summary).since(before).report(failOnDenial)
		},
	}
	cmd.Flags().BoolVar(&failOnDenial, "fail-on-denial", false, failOnDenialUsage)
	return cmd
}

// join asks the daemon to take the launcher into a running sandbox.
func (l *launcher) join(sandbox api.Sandbox) (api.Joined, error) {
	if cwd, _ := syscall.Getwd(); !glob.Within(cwd, sandbox.Workspace) {
		l.dir = sandbox.Workspace
		l.setenv("PWD", l.dir)
	}
	values := map[string]string{}
	for _, name := range slices.Concat(sandbox.Credentials, sandbox.Withheld) {
		values[name] = os.Getenv(name)
	}
	if err := l.withhold(values); err != nil {
		return api.Joined{}, err
	}
	for _, name := range sandbox.Withheld { // the sandbox has no proxy for these credentials
		if values[name] != "" {
			say("%s is left out, since the sandbox started without it and must not hold it; "+
				"start one with it set", name)
		}
		l.unsetenv(name)
	}
	return l.client.Join(sandbox.ID, l.joinCall())
}
