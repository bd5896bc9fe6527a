package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/text"
)

func callCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "call [TOOL [ARG...]]", Short: "Inside a sandbox, run one of its tools outside",
		Long: `Run a tool that the sandbox's policy declares, and print its output. With no tool named, list them.

The exit status is the tool's; 124 at its time limit; 125 if the call was refused; 126 if the
program could not be started.`,
		Example: "  agentctl call\n  agentctl call sql 'SELECT count(*) FROM orders'",
		RunE: func(_ *cobra.Command, args []string) error {
			client, err := api.Inside()
			switch {
			case err != nil:
				return fmt.Errorf("%w; tools belong to a sandbox, so use agentctl exec SANDBOX -- agentctl call", err)
			case len(args) == 0:
				return listTools(client, asJSON)
			case asJSON:
				return usagef("--json is for the list of tools; a tool's output is passed on as it is")
			}
			call := api.CallMessage{Tool: args[0]}
			for _, arg := range args[1:] {
				call.Args = append(call.Args, []byte(arg))
			}
			done, err := client.Call(call)
			if err != nil {
				return err
			}
			if len(done.Notes) > 0 && len(done.Stderr) > 0 && !bytes.HasSuffix(done.Stderr, []byte("\n")) {
				done.Stderr = append(done.Stderr, '\n')
			}
			_, errOut := os.Stdout.Write(done.Stdout)
			_, errErr := os.Stderr.Write(done.Stderr)
			sayEach(done.Notes)
			if err := errors.Join(errOut, errErr); err != nil {
				return fmt.Errorf("the tool ran, but its output could not be written: %w", err)
			}
			return exitStatus(done.Status)
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().BoolVar(&asJSON, "json", false, jsonUsage)
	return cmd
}

func listTools(client *api.Client, asJSON bool) error {
	tools, err := client.Tools()
	if err == nil && len(tools) == 0 && !asJSON {
		say("this sandbox's policy declares no tools")
	}
	for _, t := range tools {
		if asJSON {
			err = cmp.Or(err, printEscapedJSON(t))
			continue
		}
		usage := "agentctl call " + t.Name
		details := strings.FieldsFunc(t.Description, func(r rune) bool { return r == '\n' })
		for i, pattern := range t.Args {
			usage += fmt.Sprint(" ARG", i+1)
			if pattern != "" {
				details = append(details, fmt.Sprintf("ARG%d must match: %s", i+1, pattern))
			}
		}
		if t.Ask {
			details = append(details, "Each different call needs a person's approval.")
		}
		fmt.Println(usage)
		for _, line := range details {
			fmt.Println("  " + text.Line(line))
		}
		fmt.Printf("  Limits: %g s, %d lines, %d bytes.\n", t.Seconds, t.MaxLines, t.MaxBytes)
	}
	return err
}
