package cli

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
)

func explainCommands() []*cobra.Command { return []*cobra.Command{explainCommand(), hookCommand()} }

func explainCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "explain [SANDBOX]", Short: "Say what was refused, why, and what would allow it",
		Long: "Print a sandbox's recent denials in plain words, each with the flag or policy line that would\n" +
			"allow it. Inside a sandbox they are its own. Outside, SANDBOX may have ended, and without it\n" +
			"your last sandbox is meant.",
		Example: "  agentctl explain\n  agentctl explain build --json",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			x, err := explanation(args)
			if err != nil {
				return err
			} else if !asJSON {
				_, err = fmt.Print(x.Text(""))
				return err
			}
			line, err := json.Marshal(x)
			if err == nil {
				_, err = fmt.Println(text.JSON(string(line)))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print it as one JSON object")
	return cmd
}

func explanation(args []string) (x explain.Explanation, err error) {
	key := ""
	if len(args) > 0 {
		if key = args[0]; key == "" {
			return x, usagef("the sandbox's name is empty; is a variable not set?")
		}
	}
	client, err := api.Inside()
	inside := !errors.Is(err, api.ErrOutside)
	if !inside {
		client, err = connect()
	}
	if err != nil {
		return x, err
	}
	if x, err = client.Explain(key); err == nil && inside && key != "" && key != x.Sandbox {
		err = usagef("inside a sandbox, explain knows only that one; leave out %q", key)
	}
	return x, err
}
