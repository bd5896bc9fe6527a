package report

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/text"
)

const (
	maxLines = 15 // of a section
	maxName  = 200
)

// Format is a way to write a report. What a sandbox chose goes through name or prose, and never
// begins a line, where a CI runner would look for commands.
type Format struct {
	title, heading string
	name, prose    func(string) string
	// arguments has the tree show them. Markdown gets published, and they may hold a secret of no known shape.
	arguments bool
}

// Formats holds the formats by name.
var Formats = map[string]Format{
	"text":     {"", "\n%s\n", text.Line, text.Line, true},
	"markdown": {"### ", "\n#### %s\n\n", codeSpan, escapeMarkdown, false},
}

var (
	backticks   = regexp.MustCompile("`+")
	punctuation = regexp.MustCompile("[!-+/:-@[-`{-~]|\\.\\b")
)

// codeSpan fences s with more backticks than it has in a row. Nothing is interpreted inside.
func codeSpan(s string) string {
	s, fence := text.Line(s), "`"
	for _, run := range backticks.FindAllString(s, -1) {
		fence = max(fence, run+"`")
	}
	if fence != "`" || s == "" {
		s = " " + s + " "
	}
	return fence + s + fence
}

func escapeMarkdown(s string) string { return punctuation.ReplaceAllString(text.Line(s), `\$0`) }

type page struct {
	strings.Builder
	Format
}

func (p *page) quote(s string) string { return p.name(text.Clip(s, maxName)) }

func (p *page) item(format string, args ...any) { fmt.Fprintf(p, "- "+format+"\n", args...) }

func section[K any](p *page, title string, keys []K, write func(K)) {
	if len(keys) == 0 {
		return
	}
	fmt.Fprintf(p, p.heading, title)
	for _, key := range keys[:min(len(keys), maxLines)] {
		write(key)
	}
	if len(keys) > maxLines {
		p.item("and %d more", len(keys)-maxLines)
	}
}

func times(count uint64, what string) string {
	if count == 1 {
		return ""
	}
	return fmt.Sprintf(" (%d %s)", count, what)
}

// Render returns the page, once some sandbox has been found.
func (r *Report) Render(f Format) string {
	p := &page{Format: f}
	if r.Several {
		r.introduceAll(p)
	} else {
		r.runs[0].introduce(p)
	}
	r.overview(p)
	if r.Several {
		section(p, "Sandboxes", r.runs, p.run)
	}
	p.denials("Refused", r.denials)
	p.denials("Would have been refused", r.waived)
	p.changes("Files changed", r.changes(true))
	p.changes("Files changed outside the workspace", r.changes(false))
	p.counts("Hosts", r.hosts, "connections")
	p.counts("Commands", r.commands, "runs")
	p.tree(r)
	return p.String()
}

func (r *Report) introduceAll(p *page) {
	title := text.Count(uint64(len(r.runs)), "sandbox", "sandboxes")
	if !r.Labels.IsZero() {
		title += " with " + p.quote(r.Labels.String())
	}
	fmt.Fprintf(p, "%s%s\n\n", p.title, title)
}

func (r *run) introduce(p *page) {
	fmt.Fprintf(p, "%sSandbox %s\n\n", p.title, p.quote(r.name()))
	if r.Started {
		p.item("Command: %s", p.quote(r.Command))
		p.item("Workspace: %s", p.quote(r.Workspace))
	} else {
		p.item(startIsGone)
	}
	p.item("User: %s", p.owner(r))
	if !r.Sandbox.Labels.IsZero() {
		p.item("Labels: %s", p.name(r.Sandbox.Labels.String()))
	}
	p.item("%s %s", p.quote(r.Sandbox.ID), p.course(r))
	for _, note := range r.notes {
		p.item("%s", p.prose(note))
	}
}

const startIsGone = "The log no longer holds its start, so this is incomplete."

// run writes one sandbox of several.
func (p *page) run(r *run) {
	line := fmt.Sprintf("%s of %s %s", p.quote(r.name()), p.owner(r), p.course(r))
	if r.Started {
		line += " Command: " + p.quote(r.Command)
	} else {
		line += " " + startIsGone
	}
	for _, note := range r.notes {
		line += " " + p.prose(note)
	}
	p.item("%s", line)
}

func (p *page) owner(r *run) string { return p.quote(r.Sandbox.Owner()) + " on " + p.quote(r.host) }

func (p *page) course(r *run) string {
	state := "is still running"
	if r.Ended {
		state = "ran for " + r.Last.Sub(r.First).Round(100*time.Millisecond).String()
	}
	sentences := fmt.Sprintf("started at %s UTC, and %s.", r.First.UTC().Format(time.DateTime), state)
	if ending := r.end.Ending(); ending != "" {
		sentences += " End: " + p.prose(ending) + "."
	}
	if r.auditOnly {
		sentences += " It was audit-only."
	}
	return sentences
}

func (r *Report) overview(p *page) {
	probes := ""
	if r.quiet > 0 {
		probes = fmt.Sprintf(" (and harmless probes: %d)", r.quiet)
	}
	p.item("Refused: %d%s. Files changed: %d. Hosts: %d. Commands: %d.",
		r.denials.total(), probes, len(r.files), len(r.hosts), len(r.commands))
	if r.lost > 0 {
		p.item("This host lost %d events meanwhile, so more may have happened.", r.lost)
	}
	if slices.ContainsFunc(r.runs, func(r *run) bool { return r.SurplusExpired }) {
		p.item("Retention has removed allowed operations of this time, and any flood of denials but its start.")
	} else if slices.ContainsFunc(r.runs, func(r *run) bool { return r.AllowedExpired }) {
		p.item("Retention has removed allowed operations of this time, so more may have been allowed.")
	}
	if r.overflowed {
		p.item("Only the first %d entries of each list were counted.", maxKept)
	}
}

func (p *page) denials(title string, list tally[denial]) {
	section(p, title, list.ranked(denial.order), func(d denial) {
		reason := p.prose(text.Clip(d.reason, 2*maxName))
		p.item("%s %s%s: %s Rule: %s",
			p.prose(d.op), p.quote(d.target), times(list[d], "times"), reason, p.quote(d.rule))
	})
}

func (p *page) changes(title string, list tally[change]) {
	byName := slices.SortedFunc(maps.Keys(list), func(a, b change) int { return strings.Compare(a.name, b.name) })
	section(p, title, byName, func(c change) { p.item("%s %s%s", c.what, p.quote(c.name), times(list[c], "files")) })
}

func (p *page) counts(title string, list tally[string], unit string) {
	section(p, title, list.ranked(strings.Clone), func(name string) {
		p.item("%s%s", p.quote(name), times(list[name], unit))
	})
}
