package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/enter/launch"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

const (
	statusDenied   = 123
	statusTimedOut = 124
)

const failOnDenialUsage = "exit 123 if the command succeeds but was refused something"

func runCommand() *cobra.Command {
	var f policyFlags
	var name string
	var failOnDenial bool
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command confined",
		Long: "Run COMMAND confined from its first instruction. When it exits, what it left running is killed.\n\n" +
			"The exit status is the command's, or 128+N for signal N; 123 with --fail-on-denial; 124 at the time\n" +
			"limit; 125 if it was not started; 126 if it cannot be executed; 127 if it was not found.",
		Example: "  agentctl run -- make test\n  agentctl run --allow-host api.example.com --allow-read ~/data -- my-agent\n" +
			"  agentctl run --profile review -- git log",
		Args: needsCommand(0),
		RunE: func(_ *cobra.Command, args []string) error {
			status, summary, err := run(&f, name, args)
			if err != nil {
				return err
			}
			return summary.conclude(status, failOnDenial)
		},
	}
	cmd.Flags().SetInterspersed(false)
	f.register(cmd, "the current folder")
	cmd.Flags().Var(nonEmpty{&name}, "name", "call the sandbox `NAME`")
	cmd.Flags().BoolVar(&failOnDenial, "fail-on-denial", false, failOnDenialUsage)
	return cmd
}

func needsCommand(before int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) <= before || args[before] == "" {
			return fmt.Errorf("no command was given; write agentctl %s", cmd.Use)
		}
		return nil
	}
}

func run(f *policyFlags, name string, args []string) (int, outcome, error) {
	other, err := f.otherUser()
	if err != nil {
		return 0, outcome{}, err
	}
	client, err := connect()
	if err != nil {
		return 0, outcome{}, err
	}
	user := self()
	if other != "" {
		if user, err = client.User(other); err != nil {
			return 0, outcome{}, err
		}
	}
	s, err := startLauncher(client, user, other != "")
	if err != nil {
		return 0, outcome{}, err
	}
	if f.workspace == "" {
		f.workspace = "."
	}
	var joined api.Joined
	var values map[string]string
	if err = f.load(user.Home); err == nil {
		var warnings []string
		values, warnings = f.request.CredentialValues(os.Getenv)
		for _, warning := range warnings {
			say("%s", warning)
		}
		err = s.withhold(values, args)
	}
	if err == nil {
		joined, err = client.Create(api.CreateRequest{
			JoinRequest: s.request(args), Name: name, Policy: f.request,
			Workspace: f.workspace, Home: user.Home, Env: policy.SiteVariables(s.env), Client: ownPath(), Credentials: values,
		})
	}
	status, err := s.finish(joined, err, args, "")
	if joined.Sandbox.ID == "" {
		return 0, outcome{}, err
	}
	return status, await(joined.Sandbox.ID, client.Kill), err
}

// starting is a command on its way into a sandbox.
type starting struct {
	*launch.Child
	client *api.Client
	env    []string
}

func startLauncher(client *api.Client, user api.User, become bool) (*starting, error) {
	s := &starting{client: client, env: os.Environ()}
	var credential *syscall.Credential
	if become {
		credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
		s.env = slices.DeleteFunc(s.env, func(entry string) bool {
			name, _, _ := strings.Cut(entry, "=")
			return slices.Contains([]string{"HOME", "USER", "LOGNAME", "MAIL"}, name) || strings.HasPrefix(name, "SUDO_")
		})
		s.env = append(s.env, "HOME="+user.Home, "USER="+user.Name, "LOGNAME="+user.Name)
	}
	var err error
	s.Child, err = launch.Start(credential)
	return s, err
}

func (s *starting) request(args []string) api.JoinRequest {
	return api.JoinRequest{PID: s.PID, Mode: api.Launch, Command: secret.MaskArgs(args)}
}

// finish takes the daemon's answer, completes the confinement and runs the command. After any error
// the command is never started.
func (s *starting) finish(joined api.Joined, err error, args []string, dir string) (int, error) {
	if err == nil && (joined.Confinement == nil || joined.Environment == nil) {
		err = errors.New("agentd's answer holds no confinement")
	}
	var listener int
	if err == nil {
		for _, warning := range joined.Warnings {
			say("%s", warning)
		}
		env, _ := joined.Environment.Environ(s.env)
		if len(joined.Sandbox.Credentials) > 0 {
			env = bypassProxies(env)
		}
		listener, err = s.Confine(*joined.Confinement, args, env, dir)
	}
	if err == nil {
		_, err = s.client.Listener(joined.Sandbox.ID, api.ListenerRequest{PID: s.PID, FD: listener})
	}
	if err != nil {
		s.Abandon()
		return 0, err
	}
	return s.Run(), nil
}

// await asks for a sandbox's summary, and sits out a restart of the daemon.
func await(id string, ask func(string) (api.Summary, error)) outcome {
	o := outcome{id: id}
	for deadline := time.Now().Add(3 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		o.Summary, o.err = ask(id)
		if _, down := errors.AsType[*api.Unreachable](o.err); !down || time.Now().After(deadline) {
			return o
		}
	}
}
