package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/report"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/cli/workflow"
)

func reportCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use: "report SANDBOX", Short: "Sum up what a sandbox did",
		Long: `Print one page on a sandbox, running or ended: what it was refused, the files that it changed,
the hosts that it reached and the commands that it ran. A name means the last sandbox that had it.`,
		Example: "  agentctl report build\n  agentctl report build --format markdown >>\"$GITHUB_STEP_SUMMARY\"",
		Args:    oneArgument, ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			format, ok := report.Formats[name]
			if !ok {
				return usagef("there is no format %q; use text or markdown", name)
			}
			var r report.Report
			_, err := readRun(args[0], &r.Run, r.Add)
			if err == nil {
				_, err = fmt.Print(r.Render(format))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&name, "format", "text", "write it as `FORMAT`: text or markdown")
	completeFlag(cmd, "format", "text", "markdown")
	return cmd
}

// githubStepCommand is for the GitHub Action. One process relays the output and writes the report, so
// that the secrets which the script names are stored nowhere.
func githubStepCommand() *cobra.Command {
	return &cobra.Command{
		Use: "github-step SANDBOX", Args: oneArgument, Hidden: true,
		Short: "Relay a sandbox's output to a GitHub runner, then add its report to the job",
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
				for _, field := range []*string{&e.Target, &e.Detail, &e.Reason, &e.Rule, &e.From, &e.To} {
					*field = secrets.Mask(*field)
				}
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

// readRun gives each event of a sandbox to add, which must pass it on to run. Then it tells run what was lost.
func readRun(sandbox string, run *audit.Run, add func(*audit.Event)) (*api.Client, error) {
	if sandbox == "" {
		return nil, errEmptySandbox
	}
	client, err := connect()
	if err != nil {
		return nil, err
	}
	if err := client.EachEvent(audit.Filter{Sandbox: sandbox}, add); err != nil {
		return nil, err
	}
	if !run.Found() {
		return nil, api.NotInLog(sandbox)
	}
	err = client.EachEvent(run.Losses(), run.AddLoss)
	return client, err
}
