package main

import (
	"testing"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/docs"
)

func TestCommandsAndFlagsAreDocumented(t *testing.T) {
	var commands, flags []string
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		commands = append(commands, cmd.Name())
		if cmd.HasParent() && cmd.Parent().Name() == "completion" { // its flags are cobra's
			return
		}
		flags = append(flags, docs.Flags(cmd.Flags().FlagUsages())...)
		for _, within := range cmd.Commands() {
			if within.IsAvailableCommand() {
				visit(within)
			}
		}
	}
	visit(rootCommand())
	docs.Mentions(t, commands, "commands")
	docs.Mentions(t, flags, "commands", "events", "approvals")
}
