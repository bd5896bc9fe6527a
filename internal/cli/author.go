package cli

import "github.com/spf13/cobra"

// authoringCommands are those that help to write a policy.
func authoringCommands() []*cobra.Command {
	return []*cobra.Command{initCommand(), importCommand(), learnCommand(), reachCommand()}
}
