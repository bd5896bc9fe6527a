package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/api"
)

func explainCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "explain [SANDBOX]", Short: "Say what was refused, why, and what would allow it",
		Long: `Print a sandbox's recent denials in plain words, each with the flag or policy line that would
allow it. Inside a sandbox they are its own. Outside, SANDBOX may have ended, and without it
your last sandbox is meant.`,
		Example: "  agentctl explain\n  agentctl explain build --json",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			if slices.Contains(args, "") {
				return errEmptySandbox
			}
			sandbox := argumentOr(args, "")
			client, err := api.Inside()
			inside := err == nil
			if !inside {
				client, err = connect()
			}
			if err != nil {
				return err
			}
			x, err := client.Explain(sandbox)
			switch {
			case err != nil:
				return err
			case inside && sandbox != "" && sandbox != x.Sandbox:
				return usagef("inside a sandbox, explain knows only that one; leave out %q", sandbox)
			case asJSON:
				return printEscapedJSON(x)
			}
			_, err = fmt.Print(explain.Text(x, ""))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print it as one JSON object")
	return cmd
}
