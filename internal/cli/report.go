package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/advise/report"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
)

func reportCommand() *cobra.Command {
	var name string
	var labels labelFlags
	cmd := &cobra.Command{
		Use: "report SANDBOX | --label KEY=VALUE", Short: "Sum up what a sandbox did",
		Long: `Print one page on a sandbox, running or ended: what it was refused, the files that it changed,
the hosts that it reached and the commands that it ran. A name means the last sandbox that had it.
With --label the page is on every sandbox that has those labels.`,
		Example: "  agentctl report build\n  agentctl report build --format markdown >>\"$GITHUB_STEP_SUMMARY\"",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			format, ok := report.Formats[name]
			if !ok {
				return usagef("there is no format %q; use text or markdown", name)
			}
			if labels.IsZero() == (len(args) == 0) {
				return usagef("name one sandbox, or else choose sandboxes with --label KEY=VALUE")
			}
			client, err := connect()
			if err != nil {
				return err
			}
			r, err := readReport(client, audit.Filter{Sandbox: argumentOr(args, ""), Labels: labels.Labels}, nil)
			if err == nil {
				_, err = fmt.Print(r.Render(format))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&name, "format", "text", "write it as `FORMAT`: text or markdown")
	cmd.Flags().Var(&labels, "label", "sum up the sandboxes with the label `KEY=VALUE`; repeatable, and all must match")
	completeFlag(cmd, "format", "text", "markdown")
	return cmd
}

// eventSource is the daemon's log, or a copy of it.
type eventSource interface {
	EachEvent(f audit.Filter, each func(*audit.Event)) error
}

// readReport gathers the report on a filter's sandbox, or on all with its labels. If there is none, the error is an
// [api.NotFound]. edit, unless it is nil, may change each event first.
func readReport(from eventSource, f audit.Filter, edit func(*audit.Event)) (*report.Report, error) {
	if f.Sandbox == "" && f.Labels.IsZero() {
		return nil, errEmptySandbox
	}
	r := &report.Report{Several: f.Sandbox == "", Labels: f.Labels}
	err := from.EachEvent(f, func(e *audit.Event) {
		if edit != nil {
			edit(e)
		}
		r.Add(e)
	})
	switch {
	case err != nil:
		return nil, err
	case r.Found():
		return r, from.EachEvent(r.Losses(), r.AddLoss)
	case r.Several:
		return nil, api.NotFound.Errorf("the log holds no sandbox of yours with the labels %s; "+
			"agentctl events --kind sandbox lists those it does", f.Labels)
	}
	return nil, api.NotInLog(f.Sandbox)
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
