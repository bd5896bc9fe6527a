package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/enter/launch"
	"github.com/agentd/agentd/internal/linux/cgroup"
	"github.com/agentd/agentd/internal/text"
)

const (
	statusDenied   = 123
	statusTimedOut = 124
	shownDenials   = 5
)

// outcome is a command's exit status, and what the daemon knows of its time in a sandbox.
type outcome struct {
	api.Summary
	id         string
	status     int
	summaryErr error
	// dropped are the variables that the command lacked.
	dropped []string
	// These are set by run.
	client *api.Client
	keeps  api.Keeping
}

// awaitOutcome asks for a sandbox's summary, and tries again for long enough that the daemon can restart.
func awaitOutcome(id string, status int, ask func(id string) (api.Summary, error)) outcome {
	deadline := time.Now().Add(3 * time.Second)
	for {
		summary, err := ask(id)
		if !isUnreachable(err) || time.Now().After(deadline) {
			return outcome{Summary: summary, id: id, status: status, summaryErr: err}
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// since leaves out what was there before.
func (o outcome) since(before api.Summary) outcome {
	o.Denials -= min(o.Denials, before.Denials)
	o.Quiet -= min(o.Quiet, before.Quiet)
	o.Unsent -= min(o.Unsent, before.Unsent)
	o.Lost -= min(o.Lost, before.Lost)
	o.Notes = slices.DeleteFunc(o.Notes, func(note string) bool { return slices.Contains(before.Notes, note) })
	for i := range min(len(before.First), len(o.First)) {
		o.First[i].Count -= min(o.First[i].Count, before.First[i].Count)
	}
	o.First = slices.DeleteFunc(o.First, func(d api.Denial) bool { return d.Count == 0 })
	return o
}

// report prints the summary, and returns agentctl's exit status.
func (o outcome) report(failOnDenial bool) error {
	if isUnreachable(o.summaryErr) && cgroup.Removed(o.id) {
		say("agentd is not running, and the sandbox has been removed, as by agentd --teardown; " +
			"its last events may be missing from the log")
	} else if o.summaryErr != nil {
		say("%v; the sandbox stays confined, and the next agentd will record its events", o.summaryErr)
	}
	if o.Denials > 0 {
		o.printDenials()
	} else if o.failed() {
		o.hintAtQuiet()
	}
	if o.Lost > 0 {
		say("%s lost, so there may have been more denials", text.Count(o.Lost, "event was", "events were"))
	}
	sayEach(o.Notes)
	maybeDenied := o.Denials > 0 || o.Lost > 0 || o.summaryErr != nil
	switch {
	case o.TimedOut:
		return exitStatus(statusTimedOut)
	case failOnDenial && o.status == 0 && maybeDenied:
		return exitStatus(statusDenied)
	}
	return exitStatus(o.status)
}

// failed reports whether the command gave up by itself.
func (o outcome) failed() bool {
	return 0 < o.status && o.status < launch.StatusNotConfined && !o.TimedOut
}

// hintAtQuiet is for a failure that no denial in the summary accounts for.
func (o outcome) hintAtQuiet() {
	const shownNames = 4
	var causes []string
	if o.Unsent > 0 {
		causes = append(causes, "could not send on "+text.Count(o.Unsent, "request", "requests"))
	}
	if o.Quiet > 0 {
		causes = append(causes, "quietly refused "+text.Count(o.Quiet, "operation", "operations"))
	}
	if len(o.dropped) > shownNames {
		causes = append(causes, fmt.Sprintf("dropped %d variables", len(o.dropped)))
	} else if len(o.dropped) > 0 {
		causes = append(causes, "dropped "+strings.Join(o.dropped, ", "))
	}
	if len(causes) > 0 {
		say("in case it matters, the sandbox %s; see: agentctl explain %s", strings.Join(causes, " and "), o.id)
	}
}

func (o outcome) printDenials() {
	say("%s refused:", text.Count(o.Denials, "operation was", "operations were"))
	rest := o.Denials
	for _, d := range o.First[:min(len(o.First), shownDenials)] {
		rest -= d.Count
		what := d.Op + " " + d.Target
		if d.Count > 1 {
			what += fmt.Sprintf(" (%d times)", d.Count)
		}
		fmt.Fprintln(os.Stderr, text.Line(fmt.Sprintf("  %s: %s [%s]", what, d.Reason, d.Rule)))
	}
	if rest > 0 {
		fmt.Fprintf(os.Stderr, "  and %d more\n", rest)
	}
	fmt.Fprintf(os.Stderr, "  See: agentctl explain %[1]s, or agentctl events --sandbox %[1]s --denied\n", o.id)
}
