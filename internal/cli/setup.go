package cli

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/cli/agent"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

func setupCommand() *cobra.Command {
	var shim, remove bool
	cmd := &cobra.Command{
		Use:   "setup " + strings.Join(agent.Names(), "|") + " [flags] [-- FLAG...]",
		Short: "Register the hook in an agent's settings", ValidArgs: agent.Names(),
		Long: `Register agentctl hook in your own settings of an agent, and keep all else there. The agent's model
then hears of denials under agentctl attach and run too; outside a sandbox the hook does nothing.
With --shim, typing the agent's name in a new shell runs agentctl FLAG... AGENT.`,
		Example: "  agentctl setup claude\n  agentctl setup claude --shim -- --profile packages",
		Args: func(cmd *cobra.Command, args []string) error {
			switch named := len(args) > 0 && slices.Contains(agent.Names(), args[0]); {
			case !named || len(args) > 1 && cmd.ArgsLenAtDash() != 1:
				return fmt.Errorf("name one agent: %s", strings.Join(agent.Names(), ", "))
			case shim && remove:
				return errors.New("--remove takes back the shim too; give it alone")
			case len(args) > 1 && !shim:
				return errors.New("the flags after -- are for the shim; give --shim too")
			}
			return checkShimFlags(args[1:])
		},
		RunE: func(_ *cobra.Command, args []string) error {
			a, _ := agent.Named(args[0])
			return setUp(a, shim, remove, args[1:])
		},
	}
	cmd.Flags().BoolVar(&shim, "shim", false, "also add an alias for the agent to your shell's start-up file")
	cmd.Flags().BoolVar(&remove, "remove", false, "take the hook and the shim back")
	return cmd
}

// checkShimFlags refuses what would fail at each start, or let a workspace choose its own policy.
func checkShimFlags(words []string) error {
	var r runner
	cmd := &cobra.Command{}
	r.register(cmd)
	flags := cmd.Flags()
	flags.SetOutput(io.Discard)
	if err := flags.Parse(words); err != nil {
		return fmt.Errorf("the shim's flags are those of run: %w", err)
	}
	switch {
	case flags.NArg() > 0 || strings.ContainsAny(strings.Join(words, ""), "\r\n"):
		return fmt.Errorf("the shim takes only flags of run, in one line, and not %s", text.Command(words))
	case r.input.Policy != "" && !path.IsAbs(r.input.Policy):
		return errors.New("each workspace could bring a policy of that name; give --policy its full path")
	}
	// Its variables are those of a later shell.
	spec := policy.Spec{Policy: r.input.Policy, Profiles: r.input.Profiles, ProfileDirs: profileDirs(self().Home)}
	return spec.ReadFiles()
}

func setUp(a agent.Agent, shim, remove bool, flags []string) error {
	if err := needOutside(); err != nil {
		return err
	}
	if new(policyFlags).otherUser() != "" {
		return usagef("setup changes your own files; run it without sudo")
	}
	u := agentUser(self(), "/")
	change := a.Register
	if remove {
		change = a.Remove
	}
	changed, err := change(u)
	if err == nil && shim {
		var more []string
		more, err = a.Shim(u, flags)
		changed = append(changed, more...)
	}
	for _, file := range changed {
		say("changed %s", file)
	}
	_, missing := exec.LookPath("agentctl")
	switch {
	case err != nil:
	case len(changed) == 0:
		say("there was nothing to change")
	case missing != nil && !remove:
		say("agentctl is not on your PATH, where %s will look for it; add %s", a.Title, path.Dir(ownPath()))
	case shim:
		say("in a new shell, typing %s runs it confined; scripts and editors still start it directly", a.Name)
	}
	return err
}
