package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/report"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/cli/workflow"
)

// githubStepCommand is the Action's own. One process relays the output and writes the report, so
// that the secrets which the script names are stored nowhere.
func githubStepCommand() *cobra.Command {
	return &cobra.Command{
		Use: "github-step SANDBOX", Short: "Relay a sandbox's output to a GitHub runner, then add its report to the job",
		Args: oneArgument, Hidden: true,
		RunE: func(_ *cobra.Command, args []string) error {
			secrets, err := workflow.Relay(os.Stdout, os.Stdin)
			if err != nil {
				return err
			}
			if secrets.TooMany {
				return errors.New("the script asked for too many masks to keep them all out of a report")
			}
			var r report.Report
			_, err = readRun(args[0], &r.Run, func(e *audit.Event) {
				e.Target = secrets.Mask(e.Target)
				e.Detail = secrets.Mask(e.Detail)
				e.Reason = secrets.Mask(e.Reason)
				e.Rule = secrets.Mask(e.Rule)
				r.Add(e)
			})
			if err != nil {
				return err
			}
			summary, err := os.OpenFile(os.Getenv("GITHUB_STEP_SUMMARY"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
			if err != nil {
				return err
			}
			_, err = summary.WriteString(r.Render(report.Formats["markdown"]))
			return errors.Join(err, summary.Close())
		},
	}
}
