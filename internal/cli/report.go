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
	var files []string
	cmd := &cobra.Command{
		Use: "report SANDBOX | --label KEY=VALUE", Short: "Sum up what a sandbox did",
		Long: `Print one page on a sandbox, running or ended: what it was refused, the files that it changed,
the hosts that it reached and the tree of its commands. A name means the last sandbox that had it.
With --label the page is on every sandbox that has those labels, and with --file alone on all.`,
		Example: "  agentctl report build\n  agentctl report build --format markdown >>\"$GITHUB_STEP_SUMMARY\"",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: completeSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			f := audit.Filter{Sandbox: argumentOr(args, ""), Labels: labels.Labels}
			_, isPage := report.Formats[name]
			switch {
			case !isPage && name != "json":
				return usagef("there is no format %q; use text, markdown or json", name)
			case len(args) > 0 && !labels.IsZero(), len(args) == 0 && labels.IsZero() && files == nil:
				return usagef("name one sandbox, or else choose sandboxes with --label KEY=VALUE")
			case len(args) > 0 && f.Sandbox == "":
				return errEmptySandbox
			case files != nil:
				return printShippedReport(files, f, name)
			}
			client, err := connect()
			if err != nil {
				return err
			}
			r, err := readReport(client, f, nil)
			if err != nil {
				return err
			}
			return printReport(r, name)
		},
	}
	cmd.Flags().StringVar(&name, "format", "text", "write it as `FORMAT`: text, markdown or json")
	registerFileFlag(cmd, &files)
	cmd.Flags().Var(&labels, "label", "sum up the sandboxes with the label `KEY=VALUE`; repeatable, and all must match")
	completeFlag(cmd, "format", "text", "markdown", "json")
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
	r, err := gatherReport(from, f, edit)
	switch {
	case err != nil, r.Found():
		return r, err
	case r.Several:
		return nil, api.NotFound.Errorf("the log holds no sandbox of yours with the labels %s; "+
			"agentctl events --kind sandbox lists those it does", f.Labels)
	}
	return nil, api.NotInLog(f.Sandbox)
}

// gatherReport is [readReport] for which it is no error to find nothing.
func gatherReport(from eventSource, f audit.Filter, edit func(*audit.Event)) (*report.Report, error) {
	r := &report.Report{Several: f.Sandbox == "", Labels: f.Labels}
	err := from.EachEvent(f, func(e *audit.Event) {
		if edit != nil {
			edit(e)
		}
		r.Add(e)
	})
	if err != nil || !r.Found() {
		return r, err
	}
	return r, from.EachEvent(r.Losses(), r.AddLoss)
}

func printReport(r *report.Report, format string) error {
	if format == "json" {
		return printEscapedJSON(r.ForPrograms())
	}
	_, err := fmt.Print(r.Render(report.Formats[format]))
	return err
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
