package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/agentd/agentd/internal/text"
)

const jsonUsage = "print one JSON object a line"

// say prints a line of agentctl's own. What it holds may have come from a sandbox.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "agentctl: "+text.Line(text.Clip(fmt.Sprintf(format, args...), text.MaxMessage)))
}

func sayEach(lines []string) {
	for _, line := range lines {
		say("%s", line)
	}
}

// printList prints a list as JSON, or as a table. The header and the rows have tabs between their cells.
func printList[T any](list []T, asJSON bool, header string, row func(T) string) error {
	if asJSON {
		return printJSON(list...)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if header != "" {
		fmt.Fprintln(table, header)
	}
	for _, item := range list {
		fmt.Fprintln(table, row(item))
	}
	return table.Flush()
}

func age(t time.Time) time.Duration { return time.Since(t).Round(time.Second) }

func printJSON[T any](rows ...T) error {
	out := json.NewEncoder(os.Stdout)
	for _, row := range rows {
		if err := out.Encode(row); err != nil {
			return err
		}
	}
	return nil
}

// printEscapedJSON also escapes the characters that a terminal would act on or hide.
func printEscapedJSON(value any) error {
	line, err := json.Marshal(value)
	if err == nil {
		_, err = fmt.Println(text.JSON(string(line)))
	}
	return err
}
