package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/text"
)

const shownDenials = 5

// outcome is what the daemon knows of a command's time in a sandbox.
type outcome struct {
	api.Summary
	id  string
	err error
}

// since leaves out what was there before.
func (o outcome) since(before api.Summary) outcome {
	o.Denials -= min(o.Denials, before.Denials)
	o.Lost -= min(o.Lost, before.Lost)
	o.Notes = slices.DeleteFunc(o.Notes, func(note string) bool { return slices.Contains(before.Notes, note) })
	for i := range min(len(before.First), len(o.First)) {
		o.First[i].Count -= min(o.First[i].Count, before.First[i].Count)
	}
	o.First = slices.DeleteFunc(o.First, func(d api.Denial) bool { return d.Count == 0 })
	return o
}

// conclude prints the summary, and returns agentctl's exit status.
func (o outcome) conclude(status int, failOnDenial bool) error {
	if _, down := errors.AsType[*api.Unreachable](o.err); down && cgroup.Removed(o.id) {
		say("agentd is not running, and the sandbox has been removed, as by agentd --teardown; its last events may be missing from the log")
	} else if o.err != nil {
		say("%v; the sandbox stays confined, and the next agentd will record its events", o.err)
	}
	if o.Denials > 0 {
		say("%s refused:", plural(o.Denials, "operation was", "operations were"))
		rest := o.Denials
		for _, d := range o.First[:min(len(o.First), shownDenials)] {
			times := ""
			if rest -= d.Count; d.Count > 1 {
				times = fmt.Sprintf(" (%d times)", d.Count)
			}
			fmt.Fprintf(os.Stderr, "  %s\n", text.Line(fmt.Sprintf("%s %s%s: %s [%s]", d.Op, d.Target, times, d.Reason, d.Rule)))
		}
		if rest > 0 {
			fmt.Fprintf(os.Stderr, "  and %d more\n", rest)
		}
		fmt.Fprintf(os.Stderr, "  See: agentctl explain %[1]s, or agentctl events --sandbox %[1]s --denied\n", o.id)
	}
	if o.Lost > 0 {
		say("%s lost, so there may have been more denials", plural(o.Lost, "event was", "events were"))
	}
	for _, note := range o.Notes {
		say("%s", note)
	}
	switch {
	case o.TimedOut:
		return exitStatus(statusTimedOut)
	case failOnDenial && status == 0 && (o.Denials > 0 || o.Lost > 0 || o.err != nil): // not knowing is no pass
		return exitStatus(statusDenied)
	}
	return exitStatus(status)
}

func plural(n uint64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}
