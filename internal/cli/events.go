package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/units"
)

func eventsCommand() *cobra.Command {
	var f audit.Filter
	var kind, since string
	var follow, asJSON bool
	var kinds []string
	for _, k := range audit.Kinds {
		kinds = append(kinds, string(k))
	}
	cmd := &cobra.Command{
		Use: "events [flags]", Short: "Search the audit log", Args: cobra.NoArgs,
		Long:    "Print the events of your sandboxes, or as root of all, oldest first. Ended sandboxes are included.",
		Example: "  agentctl events --denied --since 10m\n  agentctl events --sandbox build --kind net -f --json",
		RunE: func(*cobra.Command, []string) (err error) {
			if f.Kind = audit.Kind(kind); kind != "" && !slices.Contains(kinds, kind) {
				return usagef("unknown kind %q; use one of: %s", kind, strings.Join(kinds, ", "))
			}
			if f.Since, err = parseSince(since, time.Now()); err != nil {
				return err
			}
			client, err := connect()
			if err != nil {
				return err
			}
			stream, err := client.Events(f, follow)
			if err != nil {
				return err
			}
			defer stream.Close()
			in := bufio.NewReaderSize(stream, 64<<10)
			// A mistyped name must not look like a sandbox that was refused nothing.
			if _, err := in.Peek(1); errors.Is(err, io.EOF) && f.Sandbox != "" && unheardOf(client, f.Sandbox) {
				say("%v", api.NotInLog(f.Sandbox))
			} else if err != nil && !errors.Is(err, io.EOF) {
				return fmt.Errorf("agentd stopped sending events: %w", err)
			}
			return printEvents(in, asJSON)
		},
	}
	flags := cmd.Flags()
	flags.Var(nonEmpty{&f.Sandbox}, "sandbox", "only those of the `SANDBOX` with this id or name")
	flags.BoolVar(&f.Denied, "denied", false, "only denials, and what --audit-only has waived")
	flags.Var(nonEmpty{&kind}, "kind", "only those of this `KIND`: "+strings.Join(kinds, ", "))
	flags.Var(nonEmpty{&since}, "since", "only those since `TIME`: an age such as 10m or 2d, a date, or RFC 3339")
	flags.StringVar(&f.Grep, "grep", "", "only those with `TEXT` in their target, detail, rule, reason or program")
	flags.BoolVarP(&follow, "follow", "f", false, "go on printing new ones")
	flags.BoolVar(&asJSON, "json", false, jsonUsage)
	_ = cmd.RegisterFlagCompletionFunc("sandbox", completeSandbox) // these fail only for a flag that does not exist
	_ = cmd.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(kinds, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func unheardOf(client *api.Client, sandbox string) bool {
	stream, err := client.Events(audit.Filter{Sandbox: sandbox}, false)
	if err != nil {
		return false
	}
	defer stream.Close()
	_, err = io.ReadFull(stream, make([]byte, 1))
	return errors.Is(err, io.EOF)
}

// readRun gives the events of a sandbox to add, which follows them in run, and then counts what was lost.
func readRun(sandbox string, run *audit.Run, add func(*audit.Event)) (*api.Client, error) {
	if sandbox == "" {
		return nil, usagef("the sandbox's name is empty; is a variable not set?")
	}
	client, err := connect()
	if err != nil {
		return nil, err
	}
	if err := client.EachEvent(audit.Filter{Sandbox: sandbox}, add); err != nil {
		return nil, err
	} else if !run.Found() {
		return nil, api.NotInLog(sandbox)
	}
	return client, client.EachEvent(run.Losses(), run.AddLoss)
}

func parseSince(s string, now time.Time) (time.Time, error) {
	if s == "" {
		return time.Time{}, nil
	}
	if age, ok := units.Duration(s); ok {
		return now.Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, s, now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, usagef("--since %q is neither an age, such as 10m or 2d, nor a time, such as 2027-01-05 or 2027-01-05T10:00:00Z", s)
}

func printEvents(in *bufio.Reader, asJSON bool) error {
	colour := term.IsTerminal(1) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	out := bufio.NewWriter(os.Stdout)
	for {
		line, err := in.ReadString('\n')
		if errors.Is(err, io.EOF) && line == "" {
			return out.Flush()
		} else if err != nil {
			return errors.Join(out.Flush(), fmt.Errorf("agentd stopped sending events: %w", err))
		}
		if asJSON {
			line = text.JSON(line)
		} else {
			var e audit.Event
			if err := json.Unmarshal([]byte(line), &e); err != nil {
				return err
			}
			line = formatEvent(&e, colour) + "\n"
		}
		if _, err = out.WriteString(line); err == nil && in.Buffered() == 0 {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
	}
}
