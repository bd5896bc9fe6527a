package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/report"
)

func reportCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use: "report SANDBOX", Short: "Sum up what a sandbox did", Args: oneArgument, ValidArgsFunction: completeSandbox,
		Long: "Print one page on a sandbox, running or ended: what it was refused, the files that it changed,\n" +
			"the hosts that it reached and the commands that it ran. A name means the last sandbox that had it.",
		Example: "  agentctl report build\n  agentctl report build --format markdown >>\"$GITHUB_STEP_SUMMARY\"",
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
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions([]string{"text", "markdown"}, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	return cmd
}
