package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/cli/doctor"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "doctor", Short: "Show what this host can enforce, by trying it", Args: cobra.NoArgs,
		Long: "Start a sandbox, try in it what must be refused, and look for the events. Each gap comes with its\n" +
			"remedy. The exit status is 1 if something cannot be enforced.",
		Example: "  agentctl doctor",
		RunE: func(*cobra.Command, []string) error {
			if err := needOutside(); err != nil { // the sandbox's refusals would pass for gaps in the kernel
				return err
			}
			findings := doctor.Examine(connect, func(dir string, policyFile string, args []string) (string, error) {
				f := policyFlags{workspace: dir, request: policy.Request{Policy: policyFile}}
				if os.Getuid() == 0 {
					f.user = "0" // the trial's files are root's, whoever called sudo
				}
				_, outcome, err := run(&f, "", args)
				return outcome.id, cmp.Or(err, outcome.err)
			})
			var err error
			if asJSON {
				err = printJSON(findings...)
			} else {
				table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
				for _, f := range findings {
					if fmt.Fprintf(table, "%s\t%s\t%s\n", f.Status, f.Check, text.Line(f.Detail)); f.Remedy != "" {
						fmt.Fprintf(table, "\t\tTo fix: %s\n", f.Remedy)
					}
				}
				err = table.Flush()
			}
			if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Fail }) {
				return exitStatus(1)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, jsonUsage)
	return cmd
}
