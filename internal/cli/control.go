package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
)

const jsonUsage = "print one JSON object a line"

func psCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "ps", Short: "List your sandboxes, or as root all", Example: "  agentctl ps --json", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			client, err := connect()
			if err != nil {
				return err
			}
			list, err := client.Sandboxes()
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(list...)
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "ID\tNAME\tSTATE\tENGINE\tUSER\tPROCESSES\tDENIALS\tAGE")
			for _, s := range list {
				if s.Pending > 0 && s.State == api.Running {
					s.State = "awaiting-approval"
				}
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%d\t%s\n", s.ID, cmp.Or(s.Name, "-"), s.State, s.Engine,
					text.Line(s.User.Name), s.Processes, s.Denials, time.Since(s.Created).Round(time.Second))
			}
			return table.Flush()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, jsonUsage)
	return cmd
}

func printJSON[T any](rows ...T) error {
	out := json.NewEncoder(os.Stdout)
	for _, row := range rows {
		if err := out.Encode(row); err != nil {
			return err
		}
	}
	return nil
}

func controlCommands() []*cobra.Command {
	return []*cobra.Command{
		controlCommand("pause", "Freeze a sandbox's processes", (*api.Client).Pause),
		controlCommand("resume", "Let a paused sandbox go on", (*api.Client).Resume),
		controlCommand("kill", "Kill all of a sandbox's processes", (*api.Client).Kill),
	}
}

func controlCommand[T any](verb, short string, act func(*api.Client, string) (T, error)) *cobra.Command {
	return &cobra.Command{
		Use: verb + " SANDBOX", Short: short, Example: "  agentctl " + verb + " build",
		Args: oneArgument, ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			client, err := connect()
			if err != nil {
				return err
			}
			sandbox, err := client.Sandbox(args[0])
			if err == nil {
				_, err = act(client, sandbox.ID)
			}
			return err
		},
	}
}

func completeSandbox(_ *cobra.Command, args []string, _ string) (choices []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	list, _ := api.NewClient(api.Socket()).Sandboxes()
	for _, s := range list {
		choices = append(choices, cmp.Or(s.Name, s.ID))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}
