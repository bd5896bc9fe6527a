package cli

import (
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/cli/agent"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

func agentCommand(a agent.Agent) *cobra.Command {
	var r runner
	cmd := &cobra.Command{
		Use: a.Name + " [ARG...]", Short: "Run " + a.Title + " confined", Args: cobra.ArbitraryArgs,
		Long: fmt.Sprintf(`Run %s under the profile %s, with your settings, MCP servers and sign-in, its own
sandbox off and the hook on. Every ARG is the agent's. The flags below, which are those of run, go before its name.`,
			a.Title, a.Name),
		Example: fmt.Sprintf("  agentctl %s\n  agentctl --profile packages --allow-git push %[1]s", a.Name),
		RunE: func(_ *cobra.Command, args []string) error {
			r.agent = &a
			return r.runAndReport(args)
		},
	}
	r.register(cmd)
	return cmd
}

// agentFirst rewrites FLAGS AGENT ARGS as cobra needs it. The agents have flags of the same names, so those that follow
// an agent's name cannot be agentctl's.
func agentFirst(args []string) []string {
	if len(args) == 0 {
		return args
	}
	rest := args
	if strings.HasPrefix(args[0], "-") {
		flags := agentCommand(agent.All[0]).Flags()
		flags.SetOutput(io.Discard)
		flags.SetInterspersed(false)
		flags.ParseErrorsAllowlist.UnknownFlags = true
		_ = flags.ParseAll(args, func(*pflag.Flag, string) error { return nil }) // cobra reports what is wrong
		rest = flags.Args()
	}
	if len(rest) == 0 || !slices.Contains(agent.Names(), rest[0]) {
		return args
	}
	flags := slices.DeleteFunc(slices.Clone(args[:len(args)-len(rest)]), func(arg string) bool { return arg == "--" })
	return slices.Concat(rest[:1], flags, []string{"--"}, rest[1:])
}

// agentUser describes a user to package agent.
func agentUser(u api.User, workspace string) agent.User {
	site := policy.Site{Home: u.Home, Workspace: glob.Resolve(workspace), Env: policy.SiteVariables(os.Environ())}
	return agent.User{Site: site, Getenv: os.Getenv}
}

// hintAtAgent is for a known agent under a policy that was not made for it.
func hintAtAgent(spec *policy.Spec, program string) {
	a, known := agent.Named(path.Base(program))
	if known && spec.Policy == "" && !spec.Uses(a.Name) {
		say("this policy lacks %s's state and hosts; to run it with those, use: agentctl %s", a.Title, a.Name)
	}
}
