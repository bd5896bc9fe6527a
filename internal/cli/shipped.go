package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/shipped"
	"github.com/agentd/agentd/internal/text"
)

func registerFileFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().Var(nonEmptyList{files}, "file",
		"read a shipped log from `PATH`, with no daemon: a file, a folder, or - for stdin; repeatable")
}

// withShipped fails, once use has printed what there is, if a part of the files could not be read.
func withShipped(files []string, use func(*shipped.Log) error) error {
	log, err := shipped.Open(files)
	if err != nil {
		return err
	}
	defer log.Close()
	err = use(log)
	damage := log.Damage()
	if damage == nil {
		return err
	}
	if err != nil {
		say("%v", err)
	}
	return fmt.Errorf("the result may be incomplete: %w", damage)
}

func printShippedEvents(log *shipped.Log, f audit.Filter, asJSON bool) error {
	style := eventStyle{colour: wantsColour(), fleet: true}
	out := bufio.NewWriter(os.Stdout)
	found := false
	err := log.Search(f, func(e *audit.Event, record []byte) error {
		found = true
		line := text.JSON(string(record))
		if !asJSON {
			line = style.format(e)
		}
		_, err := out.WriteString(line + "\n")
		return err
	})
	if err == nil && !found && f.Sandbox != "" { // a mistyped name must not look like a sandbox that did nothing
		err = log.EachEvent(audit.Filter{Sandbox: f.Sandbox}, func(*audit.Event) { found = true })
		if !found {
			say("%v", notInFiles(f))
		}
	}
	return errors.Join(err, out.Flush())
}

// printShippedReport is on all the sandboxes, if the filter chooses none.
func printShippedReport(files []string, f audit.Filter, format string) error {
	return withShipped(files, func(log *shipped.Log) error {
		r, err := gatherReport(log, f, nil)
		switch {
		case err != nil:
			return err
		case !r.Found():
			return notInFiles(f)
		}
		return printReport(r, format)
	})
}

func notInFiles(f audit.Filter) error {
	which := ""
	if f.Sandbox != "" {
		which = fmt.Sprintf(" %q", f.Sandbox)
	} else if !f.Labels.IsZero() {
		which = " with the labels " + f.Labels.String()
	}
	return fmt.Errorf("the files hold no sandbox%s; agentctl events --file PATH lists what they do", which)
}
