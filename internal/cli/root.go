// Package cli is agentctl: its commands, their flags and what they print.
package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/enter/launch"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/version"
	"github.com/agentd/agentd/policy"
)

// Main runs the command line, and returns the exit status. It must run on the main thread, locked.
func Main() int { return finish(Command().ExecuteC()) }

// Command returns the tree of agentctl's commands.
func Command() *cobra.Command {
	root := &cobra.Command{
		Use:   "agentctl",
		Short: "Confine a command, or a process that is already running",
		Long: "agentctl puts a process tree under a policy that the kernel enforces: which files it may\n" +
			"touch, which hosts it may reach, and which system calls it may make.",
		Example: "  agentctl run --allow-host api.example.com -- my-agent\n  agentctl attach 4242 --policy agent.yaml\n  agentctl events --denied -f",
		Version: version.Version, SilenceUsage: true, SilenceErrors: true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) { cmd.Root().Annotations = map[string]string{parsed: "yes"} },
	}
	root.AddCommand(runCommand(), attachCommand(), execCommand(), reloadCommand(), psCommand(), eventsCommand(), auditCommand(), reportCommand(), callCommand(), checkCommand(), doctorCommand())
	root.AddCommand(slices.Concat(controlCommands(), explainCommands(), approvalCommands(), authoringCommands())...)
	root.AddCommand(githubStepCommand())
	tightenBuiltins(root)
	return root
}

// tightenBuiltins makes cobra's own commands fail on a word that they do not know. They would print
// their help and succeed, and a shell would then source that as its completion script.
func tightenBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			cmd.Args, cmd.Example = cobra.ArbitraryArgs, "  source <(agentctl completion bash)"
			cmd.RunE = func(*cobra.Command, []string) error { return usagef("name a shell: bash, zsh, fish or powershell") }
		}
	}
}

func oneArgument(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%s takes one argument, not %d; write agentctl %s", cmd.Name(), len(args), cmd.Use)
	}
	return nil
}

// parsed marks the root command once the command line has been understood.
const parsed = "parsed"

// exitStatus ends agentctl with a status, and nothing more to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// usageError is a mistake on the command line that cobra cannot see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// finish prints err and returns the exit status for it.
func finish(cmd *cobra.Command, err error) int {
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	_, usage := errors.AsType[usageError](err)
	_, badPolicy := errors.AsType[*policy.Error](err)
	if cmd.Root().Annotations[parsed] == "" {
		usage = true
		fmt.Fprintf(os.Stderr, "agentctl: %s\nSee '%s --help'.\n", strings.TrimSpace(err.Error()), cmd.CommandPath())
	} else {
		say("%s", err)
	}
	switch {
	case cmd.Name() == "run" || cmd.Name() == "exec" || cmd.Name() == "call": // any other status could be the command's
		return launch.StatusNotConfined
	case usage || badPolicy || api.BadPolicy.Is(err):
		return 2
	}
	return 1
}

// say prints a line of agentctl's own. What it holds may have come from a sandbox.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "agentctl: "+text.Line(text.Clip(fmt.Sprintf(format, args...), text.MaxMessage)))
}
