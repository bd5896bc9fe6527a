package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/shipped"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/units"
)

func eventsCommand() *cobra.Command {
	var f audit.Filter
	var kind, since string
	var labels labelFlags
	var follow, asJSON bool
	var files []string
	var kinds []string
	for _, k := range audit.Kinds {
		kinds = append(kinds, string(k))
	}
	cmd := &cobra.Command{
		Use: "events [flags]", Short: "Search the audit log", Args: cobra.NoArgs,
		Long: "Print the events of your sandboxes, or as root of all, oldest first. Ended sandboxes are included.",
		Example: `  agentctl events --denied --since 10m
  agentctl events --sandbox build --kind net -f --json
  agentctl events --file /var/log/agentd --kind net --grep api.example.com`,
		RunE: func(*cobra.Command, []string) (err error) {
			if kind != "" && !slices.Contains(kinds, kind) {
				return usagef("unknown kind %q; use one of: %s", kind, strings.Join(kinds, ", "))
			}
			f.Kind, f.Labels = audit.Kind(kind), labels.Labels
			if f.Since, err = parseSince(since); err != nil {
				return err
			}
			if files != nil && follow {
				return usagef("--follow needs the daemon; leave it out to search the files as they are now")
			}
			if files != nil {
				return withShipped(files, func(log *shipped.Log) error { return printShippedEvents(log, f, asJSON) })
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
			if _, err := in.Peek(1); errors.Is(err, io.EOF) && f.Sandbox != "" && hasNoEvents(client, f.Sandbox) {
				say("%v", api.NotInLog(f.Sandbox))
			} else if err != nil && !errors.Is(err, io.EOF) {
				return fmt.Errorf("agentd stopped sending events: %w", err)
			}
			return printEvents(in, asJSON)
		},
	}
	flags := cmd.Flags()
	flags.Var(nonEmpty{&f.Sandbox}, "sandbox", "only those of the `SANDBOX` with this id or name")
	flags.Var(&labels, "label", "only those of sandboxes with the label `KEY=VALUE`; repeatable, and all must match")
	flags.BoolVar(&f.Denied, "denied", false, "only denials, and what --audit-only has waived")
	flags.Var(nonEmpty{&kind}, "kind", "only those of this `KIND`: "+strings.Join(kinds, ", "))
	flags.Var(nonEmpty{&since}, "since", "only those since `TIME`: an age such as 10m or 2d, a date, or RFC 3339")
	flags.StringVar(&f.Grep, "grep", "", "only those with `TEXT` in their target, detail, rule, reason or program")
	flags.BoolVarP(&follow, "follow", "f", false, "go on printing new ones")
	flags.BoolVar(&asJSON, "json", false, jsonUsage)
	registerFileFlag(cmd, &files)
	_ = cmd.RegisterFlagCompletionFunc("sandbox", completeSandbox) // the flag exists
	completeFlag(cmd, "kind", kinds...)
	return cmd
}

func hasNoEvents(client *api.Client, sandbox string) bool {
	stream, err := client.Events(audit.Filter{Sandbox: sandbox}, false)
	if err != nil {
		return false
	}
	defer stream.Close()
	_, err = io.ReadFull(stream, make([]byte, 1))
	return errors.Is(err, io.EOF)
}

func parseSince(s string) (time.Time, error) {
	if s == "" {
		return time.Time{}, nil
	}
	if age, ok := units.Duration(s); ok {
		return time.Now().Add(-age), nil
	}
	layouts := []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", time.DateOnly}
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, s, time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, usagef("--since %q is neither an age, such as 10m or 2d, "+
		"nor a time, such as 2027-01-05 or 2027-01-05T10:00:00Z", s)
}

func printEvents(in *bufio.Reader, asJSON bool) error {
	style := eventStyle{colour: wantsColour()}
	out := bufio.NewWriter(os.Stdout)
	for {
		line, err := in.ReadString('\n')
		switch {
		case errors.Is(err, io.EOF) && line == "":
			return out.Flush()
		case err != nil:
			return errors.Join(out.Flush(), fmt.Errorf("agentd stopped sending events: %w", err))
		case asJSON:
			line = text.JSON(line)
		default:
			e, err := audit.Unmarshal([]byte(line))
			if err != nil {
				return err
			}
			line = style.format(e) + "\n"
		}
		_, err = out.WriteString(line)
		if err == nil && in.Buffered() == 0 { // the next event may be a long time coming
			err = out.Flush()
		}
		if err != nil {
			return err
		}
	}
}

// The terminal's codes for styles of text.
const plain, bold, dim = "", "1", "2"

var verdictStyles = map[audit.Verdict]string{audit.Deny: "1;31", audit.WouldDeny: "33", audit.Allow: "32"}

func wantsColour() bool {
	return term.IsTerminal(syscall.Stdout) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func describeOwner(s audit.Sandbox) string {
	if s.Labels.IsZero() {
		return s.Owner()
	}
	return s.Owner() + " with " + s.Labels.String()
}

// eventStyle is how events are written for people.
type eventStyle struct {
	colour bool
	// fleet has each line name the host and the owner. Otherwise only a sandbox's start names the owner.
	fleet bool
}

func (how eventStyle) format(e *audit.Event) string {
	paint := func(style, s string) string {
		if how.colour && style != plain {
			return "\x1b[" + style + "m" + text.Line(s) + "\x1b[0m"
		}
		return text.Line(s)
	}
	where := cmp.Or(e.Sandbox.Name, e.Sandbox.ID, "-")
	if how.fleet {
		where = e.Host + " " + where
	}
	parts := []string{
		paint(dim, e.Time.Local().Format(time.DateTime)),
		paint(plain, where),
		paint(verdictStyles[e.Verdict], fmt.Sprintf("%-5s", e.Verdict)),
		paint(plain, fmt.Sprintf("%-7s %-7s", e.Kind, e.Op)),
	}
	addIf := func(when bool, style, format string, args ...any) {
		if when {
			parts = append(parts, paint(style, fmt.Sprintf(format, args...)))
		}
	}
	showProcess := e.Process.PID != 0 && (e.Kind != audit.Exec || e.Verdict.Refuses())
	addIf(e.Ending() != "", bold, "%s", e.Ending())
	addIf(e.Target != "", bold, "%s", e.Target)
	addIf(e.Detail != "", plain, "(%s)", text.Clip(e.Detail, 200))
	addIf(e.Count > 1 || e.Op == audit.OpLost, plain, "x%d", e.Count)
	addIf(showProcess, dim, "by %s[%d]", path.Base(e.Process.Exe), e.Process.PID)
	addIf(e.AuditOnly, plain, "(audit-only)")
	addIf(e.Starts() || how.fleet && e.Sandbox.ID != "", dim, "for %s", describeOwner(e.Sandbox))
	addIf(e.Reason != "", plain, "- %s", e.Reason)
	addIf(e.Verdict.Refuses(), dim, "[%s]", e.Rule)
	addIf(e.Quiet, dim, "(quiet)")
	return strings.TrimRight(strings.Join(parts, " "), " ")
}
