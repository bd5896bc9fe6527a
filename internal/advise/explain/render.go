package explain

import (
	"fmt"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
)

// maxSize keeps the text well within what agents take from a hook; Claude Code's cap is 10,000 characters.
const maxSize = 6000

// Text returns the explanation in plain words. It states facts and gives no orders, which a model
// would rightly distrust. The period, such as "since the last report", may be empty.
func Text(x api.Explanation, period string) string {
	var notes, groups strings.Builder
	for _, note := range x.Notes {
		notes.WriteString("Note: " + text.Line(note) + "\n")
	}
	if x.Lost > 0 {
		fmt.Fprintf(&notes, "Note: %s lost on this host, so there may have been more.\n",
			text.Count(x.Lost, "event was", "events were"))
	}
	rest := x.Denials
	for _, g := range x.Groups {
		room := maxSize - notes.Len() - groups.Len()
		lines := groupText(g)
		if len(lines) > room && groups.Len() == 0 {
			lines = groupText(brief(g))
		}
		if len(lines) <= room {
			groups.WriteString(lines)
			rest -= g.Count
		}
	}
	if rest > 0 {
		fmt.Fprintf(&groups, "- and %d more; outside the sandbox, "+
			"agentctl events --sandbox %s --denied lists them all.\n", rest, x.Sandbox)
	}
	quiet := quietText(x, maxSize-notes.Len()-groups.Len())
	head := "The agentd sandbox " + x.Sandbox + " refused "
	if period != "" {
		period = " " + period
	}
	switch {
	case x.Denials > 0:
		return head + text.Count(x.Denials, "operation", "operations") + period +
			". Its rules can only be changed from outside, by a person.\n" + groups.String() + notes.String() + quiet
	case notes.Len() > 0 || quiet != "":
		return "From the agentd sandbox " + x.Sandbox + ":\n" + notes.String() + quiet
	}
	return head + "nothing" + period + ".\n"
}

// quietText tells in a line each of what programs usually do without, as far as there is room.
func quietText(x api.Explanation, room int) string {
	var dropped, denials string
	if len(x.Dropped) > 0 {
		const most = 600
		names := text.Line(text.Clip(strings.Join(x.Dropped, ", "), most))
		dropped = "Variables that were dropped, since they may hold secrets: " + names +
			". A person can let one in at the start, with --allow-env NAME.\n"
	}
	if len(x.Quiet) == 0 {
		return dropped
	}
	for _, g := range x.Quiet {
		line := groupHead(g) + ": " + strings.TrimSpace(g.Reason+" ["+g.Rule+"]")
		if g.Kind == audit.Net && g.Fix.Flags != "" && g.Fix.Remove == "" {
			line += " Allowed by: " + g.Fix.Flags
		}
		line = text.Line(line) + "\n"
		if len(dropped)+len(denials)+len(line) <= room {
			denials += line
		}
	}
	if denials == "" {
		return "More was refused quietly; agentctl explain --json lists it.\n" + dropped
	}
	return "Refused quietly, since programs usually do without:\n" + denials + dropped
}

// brief returns a group cut down to one target, for names too long to show whole.
func brief(g api.DenialGroup) api.DenialGroup {
	const size = 100
	g.Targets = []string{text.Clip(g.Targets[len(g.Targets)-1], size)}
	g.Rule = text.Clip(g.Rule, size)
	g.Others, g.Folder = 0, ""
	if g.Fix.Withheld == "" {
		g.Fix = api.Fix{Withheld: "agentctl explain --json has the rest, which is too long to show."}
	}
	return g
}

func groupHead(g api.DenialGroup) string {
	targets := make([]string, len(g.Targets))
	for i, t := range g.Targets {
		targets[i] = shown(t)
	}
	head := "- " + g.Op + " " + strings.Join(targets, ", ")
	if g.Others > 0 {
		head += " and others"
		if g.Folder != "" {
			head += " in " + shown(g.Folder)
		}
	}
	if g.Count > uint64(len(targets)) {
		head += fmt.Sprintf(" (%d times)", g.Count)
	}
	return head
}

func groupText(g api.DenialGroup) string {
	lines := []string{groupHead(g), "  Why: " + strings.TrimSpace(g.Reason+" ["+g.Rule+"]")}
	if g.Repeated {
		lines = append(lines, "  This was refused at least three times in a row. "+
			"Repeating it will not help: the answer stays the same until a person acts.")
	}
	if advice := adviceText(g); advice != "" {
		lines = append(lines, "  "+advice)
	}
	if g.Fix.Grant != "" {
		lines = append(lines, "  While the sandbox runs, a person could allow the folder with: "+g.Fix.Grant)
	}
	for i, line := range lines {
		lines[i] = text.Line(line) + "\n"
	}
	return strings.Join(lines, "")
}

func adviceText(g api.DenialGroup) string {
	var steps []string
	if g.Fix.Remove != "" {
		steps = append(steps, "removing that rule")
	}
	switch {
	case g.Fix.Flags != "" && g.Kind == audit.DNS:
		steps = append(steps, "adding, for ports 80 and 443 (others need :PORT), the flag: "+g.Fix.Flags)
	case g.Fix.Flags != "":
		steps = append(steps, "adding the flag: "+g.Fix.Flags)
	case len(g.Fix.Policy) > 0:
		steps = append(steps, "adding to the policy: "+strings.Join(g.Fix.Policy, " and "))
	}
	if len(steps) == 0 {
		return g.Fix.Withheld
	}
	return "A person could allow it by " + strings.Join(steps, " and ")
}
