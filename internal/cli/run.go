package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cli/agent"
	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

const failOnDenialUsage = "exit 123 if the command succeeds but was refused something"

// starting is what a start is doing when it takes long.
const starting = "preparing the sandbox; a first checkpoint copies the workspace"

// runner starts a command in a new sandbox.
type runner struct {
	policyFlags
	name                         string
	labels                       labelFlags
	draft, discard, failOnDenial bool
	// agent, if set, is the command, and the arguments are its.
	agent *agent.Agent
}

func runCommand() *cobra.Command {
	var r runner
	cmd := &cobra.Command{
		Use: "run [flags] -- COMMAND [ARG...]", Short: "Run a command confined", Args: needsCommandAt(0),
		Long: `Run COMMAND confined from its first instruction. When it exits, what it left running is killed.

The exit status is the command's, or 128+N for signal N; 123 with --fail-on-denial; 124 at the time
limit; 125 if it was not started; 126 if it cannot be executed; 127 if it was not found.`,
		Example: `  agentctl run -- make test
  agentctl run --allow-host api.example.com --allow-read ~/data -- my-agent
  agentctl run --draft -- my-agent
  agentctl run --profile review --profile packages -- npm audit`,
		RunE: func(_ *cobra.Command, args []string) error { return r.runAndReport(args) },
	}
	r.register(cmd)
	return cmd
}

func (r *runner) register(cmd *cobra.Command) {
	cmd.Flags().SetInterspersed(false)
	r.policyFlags.register(cmd, "the current folder")
	r.registerCheckpoint(cmd)
	cmd.Flags().Var(nonEmpty{&r.name}, "name", "call the sandbox `NAME`")
	r.labels.register(cmd)
	cmd.Flags().BoolVar(&r.draft, "draft", false, "keep the changes to the workspace aside, for agentctl apply")
	cmd.Flags().BoolVar(&r.discard, "discard", false, "with --draft, sum the draft up and throw it away at the end")
	cmd.Flags().BoolVar(&r.failOnDenial, "fail-on-denial", false, failOnDenialUsage)
}

func (r *runner) runAndReport(args []string) error {
	switch {
	case r.discard && !r.draft:
		return usagef("--discard throws a draft away; give --draft too")
	case r.draft && r.input.Checkpoint != nil && *r.input.Checkpoint:
		return usagef("a draft leaves the workspace as it is, so it needs no checkpoint; give one of the two")
	}
	o, err := r.run(args)
	if err != nil {
		return err
	}
	status := o.report(r.failOnDenial)
	if o.keeps != "" && o.summaryErr == nil {
		if err := sayChanges(o.client, o.id); err != nil {
			say("%v", err)
		}
	}
	return status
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
func (r *runner) run(args []string) (outcome, error) {
	client, user, err := connectFor(&r.policyFlags)
	if err != nil {
		return outcome{}, err
	}
	end, err := r.speakForUnit(user)
	if err != nil {
		return outcome{}, err
	}
	defer end()
	l, err := r.launch(client, user, args)
	if err != nil {
		return outcome{}, err
	}
	joined, err := r.create(l, user)
	if err != nil {
		l.Abandon()
		return outcome{}, err
	}
	stop := watch(client, joined.Sandbox)
	status, err := l.confineAndRun(joined)
	stop()
	if err == nil {
		defer l.Reap()
	}
	o := awaitOutcome(joined.Sandbox.ID, status, client.Kill)
	o.client, o.keeps = client, joined.Sandbox.Keeps
	o.dropped = l.dropped
	return o, err
}

// folder returns the workspace.
func (r *runner) folder() string {
	folder, _ := filepath.Abs(r.workspace) // load reports a current folder that is gone
	return folder
}

// launch starts the launcher for a command, or for the agent.
func (r *runner) launch(client *api.Client, user api.User, args []string) (*launcher, error) {
	if r.agent == nil {
		return startLauncher(client, args, user, r.otherUser() != "")
	}
	var session *agent.Session
	if err := actorFor(user)(func() { session = r.agent.Prepare(agentUser(user, r.folder()), args) }); err != nil {
		return nil, err
	}
	sayEach(session.Warnings)
	session.AddTo(&r.input)
	command, settings, err := session.Command(ownPath())
	if err != nil {
		return nil, err
	}
	defer settings.Close()
	l, err := startLauncher(client, command, user, r.otherUser() != "")
	if err == nil {
		l.shown, l.needs = append([]string{r.agent.Name}, args...), session.Needs
	}
	return l, err
}

// create asks the daemon for a new sandbox around the launcher.
func (r *runner) create(l *launcher, user api.User) (api.Joined, error) {
	if err := r.load(user, r.folder()); err != nil {
		return api.Joined{}, err
	}
	labels, err := r.labels.withVariable()
	if err != nil {
		return api.Joined{}, err
	}
	hintAtAgent(&r.input, l.shown[0])
	message := api.CreateMessage{
		JoinMessage: l.joinCall(), Name: r.name, Policy: r.input, Workspace: r.workspace, Home: user.Home,
		Client: ownPath(), Draft: r.draft, Throwaway: r.discard, Proxies: findProxies(&r.input), Labels: labels,
	}
	if message.Credentials, err = credentialValues(&r.input, callerOf(user, r.folder())); err != nil {
		return api.Joined{}, err
	}
	if err := l.withhold(message.Credentials); err != nil {
		return api.Joined{}, err
	}
	if message.Registries, err = l.findLogins(&r.input, user); err != nil {
		return api.Joined{}, err
	}
	message.Env = policy.SiteVariables(l.env)
	defer whileWaiting(starting)()
	return l.client.Create(message)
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
			isRoot := os.Getuid() == 0 && !namespace.MapsIDs() // the sandbox's ids are the host's
			changeUser := isRoot && (sandbox.UID != 0 || int(sandbox.GID) != os.Getgid())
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
			l.Reap()
			o := awaitOutcome(sandbox.ID, status, client.Summary).since(before)
			o.dropped = l.dropped
			return o.report(failOnDenial)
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
