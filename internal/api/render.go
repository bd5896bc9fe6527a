package api

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
)

// maxSize keeps the text well within what agents take from a hook; Claude Code's cap is 10,000 characters.
const maxSize = 6000

// Text returns the explanation in plain words. It states facts and gives no orders, which a model
// would rightly distrust. The scope, such as "since the last tool call", may be empty.
//
// Deprecated: use explain.Text.
func (x Explanation) Text(scope string) string {
	var notes, groups strings.Builder
	for _, note := range x.Notes {
		notes.WriteString("Note: " + text.Line(note) + "\n")
	}
	if x.Lost > 0 {
		fmt.Fprintf(&notes, "Note: %s lost on this host, so there may have been more.\n", counted(x.Lost, "event was", "events were"))
	}
	rest := x.Denials
	for _, g := range x.Groups {
		room, lines := maxSize-notes.Len()-groups.Len(), g.text()
		if len(lines) > room && groups.Len() == 0 {
			lines = g.brief().text()
		}
		if len(lines) <= room {
			groups.WriteString(lines)
			rest -= g.Count
		}
	}
	if rest > 0 {
		fmt.Fprintf(&groups, "- and %d more; outside the sandbox, agentctl events --sandbox %s --denied lists them all.\n", rest, x.Sandbox)
	}
	head := "The agentd sandbox " + x.Sandbox + " refused "
	if scope != "" {
		scope = " " + scope
	}
	if x.Denials == 0 {
		if notes.Len() > 0 {
			return "From the agentd sandbox " + x.Sandbox + ":\n" + notes.String()
		}
		return head + "nothing" + scope + ".\n"
	}
	return head + counted(x.Denials, "operation", "operations") + scope + ". Its rules can only be changed from outside, by a person.\n" +
		groups.String() + notes.String()
}

// brief returns the group cut down to one target, for names too long to show whole.
func (g DenialGroup) brief() DenialGroup {
	const size = 100
	g.Targets, g.Rule, g.Folder = []string{text.Clip(g.Targets[len(g.Targets)-1], size)}, text.Clip(g.Rule, size), ""
	if g.Others = 0; g.Fix.Withheld == "" {
		g.Fix = Fix{Withheld: "agentctl explain --json has the rest, which is too long to show."}
	}
	return g
}

func (g DenialGroup) text() string {
	targets := make([]string, len(g.Targets))
	for i, t := range g.Targets {
		targets[i] = shown(t)
	}
	head := "- " + g.Op + " " + strings.Join(targets, ", ")
	if g.Others > 0 {
		if head += " and others"; g.Folder != "" {
			head += " in " + shown(g.Folder)
		}
	}
	if g.Count > uint64(len(targets)) {
		head += fmt.Sprintf(" (%d times)", g.Count)
	}
	lines := []string{head, "  Why: " + strings.TrimSpace(g.Reason+" ["+g.Rule+"]")}
	if g.Repeated {
		lines = append(lines, "  This was refused at least three times in a row. Repeating it will not help: the answer stays the same until a person acts.")
	}
	if advice := g.advice(); advice != "" {
		lines = append(lines, "  "+advice)
	}
	for i, line := range lines {
		lines[i] = text.Line(line) + "\n"
	}
	return strings.Join(lines, "")
}

func (g DenialGroup) advice() string {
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

func counted(n uint64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

func isPlain(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:./-", r)
	})
}

// quote writes valid UTF-8 as a string that YAML reads back, on one line. Angle brackets and
// backticks are escaped too, since an agent may put the text between tags or in Markdown.
func quote(s string) string {
	return strings.NewReplacer("<", `\u003c`, ">", `\u003e`, "`", `\u0060`).Replace(strconv.Quote(s))
}

// shown sets a name apart from the sentence around it, unless it is one plain word.
func shown(name string) string {
	if isPlain(name) {
		return name
	}
	return quote(name)
}
