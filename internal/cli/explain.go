package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text/units"
)

func explainCommand() *cobra.Command {
	var asJSON bool
	var wait time.Duration
	cmd := &cobra.Command{
		Use: "explain [SANDBOX]", Short: "Say what was refused, why, and what would allow it",
		Long: `Print a sandbox's recent denials in plain words, each with the flag or policy line that would
allow it. Inside a sandbox they are its own. Outside, SANDBOX may have ended, and without it
your last sandbox is meant.`,
		Example: "  agentctl explain\n  agentctl explain --wait 1m\n  agentctl explain build --json",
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
			if err == nil && wait > 0 {
				x, err = explainOnceAnswered(client, x.Sandbox, inside, wait)
			}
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
	cmd.Flags().Func("wait", "first wait up to `DURATION` for a pending request's answer", func(s string) error {
		var ok bool
		wait, ok = units.Duration(s)
		if !ok {
			return errors.New("write a time such as 30s or 2m")
		}
		return nil
	})
	return cmd
}

func explainOnceAnswered(client *api.Client, id string, inside bool, wait time.Duration) (api.Explanation, error) {
	sandbox := id
	if inside {
		sandbox = ""
	}
	// After an error, as for a sandbox that has ended, there is nothing to wait for.
	if pending, err := client.AwaitRequests(sandbox, nil, 0); err == nil {
		awaitAnswer(client, sandbox, pending, time.Now().Add(wait))
	}
	return client.Explain(id)
}

// awaitAnswer returns when a person has answered one of a sandbox's pending requests, or at the deadline.
func awaitAnswer(client *api.Client, sandbox string, pending []api.Request, deadline time.Time) {
	for len(pending) > 0 && time.Now().Before(deadline) {
		next, err := client.AwaitRequests(sandbox, pending, time.Until(deadline))
		isAnswered := func(old api.Request) bool {
			return !slices.ContainsFunc(next, func(r api.Request) bool { return r.ID == old.ID })
		}
		if err != nil || slices.ContainsFunc(pending, isAnswered) {
			return
		}
		pending = next
	}
}
