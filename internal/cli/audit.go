package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/text"
)

const defaultLog = "/var/lib/agentd/audit"

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "audit", Short: "Check the audit log", Args: cobra.ArbitraryArgs, Example: "  agentctl audit verify",
		RunE: failWithUsage("write agentctl audit verify [DIR]; to read the log, use agentctl events"),
	}
	cmd.AddCommand(verifyCommand())
	return cmd
}

func verifyCommand() *cobra.Command {
	var given []string
	var asJSON bool
	cmd := &cobra.Command{
		Use: "verify [DIR]", Short: "Check the log's hash chain", Args: cobra.MaximumNArgs(1),
		Long: `Check that no record of the daemon's log, or of the one in DIR, was changed, removed, repeated or moved.
Exit 1 names the first bad record. Whoever can write the log can also rewrite its chain: to rule that
out, give an anchor that was kept elsewhere.`,
		Example: `  agentctl audit verify
  agentctl audit verify /mnt/evidence/audit --anchor "$(cat last-anchor)"`,
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			var anchors []audit.Anchor
			for _, s := range given {
				a, err := audit.ParseAnchor(s)
				if err != nil {
					return usagef("--anchor %q: %v", s, err)
				}
				anchors = append(anchors, a)
			}
			v, err := verifyLog(cmd.Context(), args, anchors)
			switch {
			case errors.Is(err, fs.ErrPermission):
				return fmt.Errorf("%w; the log is root's, so put sudo before this command", err)
			case err != nil:
				return err
			case asJSON:
				err = printEscapedJSON(v)
			case v.Fault == nil:
				printVerified(v)
			}
			if v.Fault != nil {
				return v.Fault
			}
			return err
		},
	}
	cmd.Flags().StringArrayVar(&given, "anchor", nil,
		"a record that the chain must pass through, as `SEQ:HASH`; repeatable")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as a JSON object")
	return cmd
}

// verifyLog starts no daemon, which would write to the log that is in question.
func verifyLog(ctx context.Context, args []string, anchors []audit.Anchor) (v audit.Verification, err error) {
	if len(args) == 1 {
		return store.Verify(ctx, args[0], anchors)
	}
	if err := needOutside(); err != nil {
		return v, err
	}
	client := api.NewClient(api.Socket())
	switch err := client.Connect(); {
	case err == nil:
		return client.Verify(anchors)
	case os.Getenv(api.SocketVariable) != "":
		return v, fmt.Errorf("%w; without a daemon, name the log's folder: agentctl audit verify STATE/audit", err)
	}
	return store.Verify(ctx, defaultLog, anchors)
}

func printVerified(v audit.Verification) {
	fmt.Printf("The chain holds from record %d to %d.\n", v.First, v.Last.Seq)
	for _, note := range v.Notes {
		fmt.Println(text.Line(note))
	}
	if v.Lasting != v.Last && v.Lasting.Seq != 0 {
		fmt.Println("An earlier anchor, which no flood can remove:", text.Line(v.Lasting.String()))
	}
	fmt.Println("Anchor:", text.Line(v.Last.String()))
}
