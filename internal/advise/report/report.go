// Package report sums up the events of a sandbox, or of several, on a page.
package report

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// maxKept bounds each list, and so the memory that a report takes.
const maxKept = 100_000

// maxRuns bounds the sandboxes that a report tells apart. The events of further ones are still counted.
const maxRuns = 10_000

// Report gathers events. Its zero value is for a search by one id or name, in which the last sandbox counts.
type Report struct {
	// Several makes it a report on every sandbox whose events it is given, and Labels are what those were chosen by.
	Several bool
	Labels  audit.Labels

	runs   []*run
	byName map[runName]*run
	lost   uint64
	findings
}

// runName tells the sandboxes of several hosts apart.
type runName struct{ host, id string }

// run is one sandbox of a report.
type run struct {
	audit.Run
	tree
	host  string
	notes []string
	// These are from its start.
	digest    string
	auditOnly bool
	end       audit.Facts
}

func (r *run) name() string { return cmp.Or(r.Sandbox.Name, r.Sandbox.ID) }

// file has the workspace that it is in, if any, and its path from there.
type file struct{ workspace, name string }

// findings are what the sandboxes did, all together.
type findings struct {
	files           map[file]string // what happened last
	hosts, commands tally[string]
	denials, waived tally[denial]
	quiet           uint64
	// These count what all the trees hold.
	treeCommands, treeUses int
	overflowed             bool
}

type denial struct {
	use
	rule, reason string
}

func (d denial) order() string { return d.target + d.op + d.rule + d.reason }

type tally[K comparable] map[K]uint64

// keep sets a list's entry, unless that would make the list too long.
func keep[K comparable, V any](r *Report, list map[K]V, key K, value V) {
	if _, known := list[key]; known || len(list) < maxKept {
		list[key] = value
	} else {
		r.overflowed = true
	}
}

func (t tally[K]) total() (sum uint64) {
	for _, count := range t {
		sum += count
	}
	return sum
}

// ranked returns the keys, the commonest first.
func (t tally[K]) ranked(name func(K) string) []K {
	return slices.SortedFunc(maps.Keys(t), func(a, b K) int {
		return cmp.Or(cmp.Compare(t[b], t[a]), strings.Compare(name(a), name(b)))
	})
}

func (r *Report) restart() {
	r.byName = map[runName]*run{}
	r.findings = findings{
		files: map[file]string{}, hosts: tally[string]{}, commands: tally[string]{},
		denials: tally[denial]{}, waived: tally[denial]{},
	}
}

// runOf returns the run that has taken an event, or nil if the event is no part of the report.
func (r *Report) runOf(e *audit.Event) *run {
	if e.Sandbox.ID == "" {
		return nil
	}
	if r.runs == nil {
		r.restart()
	}
	name := runName{e.Host, e.Sandbox.ID}
	its, known := r.byName[name]
	switch {
	case known:
	case !r.Several && r.Found() && !r.runs[0].yieldsTo(e):
		return nil
	case !r.Several:
		r.restart()
		r.runs = nil
		fallthrough
	case len(r.runs) < maxRuns:
		its = &run{host: e.Host}
		r.runs = append(r.runs, its)
		r.byName[name] = its
	default:
		its, r.overflowed = new(run), true
	}
	its.Follow(e, func() {})
	return its
}

// yieldsTo reports whether an event starts a later sandbox. Only one host's events are sure to come in order.
func (r *run) yieldsTo(e *audit.Event) bool {
	return e.Starts() && (e.Host == r.host || e.Time.After(r.First))
}

// Found reports whether any sandbox's event has been added.
func (r *Report) Found() bool { return len(r.runs) > 0 }

// Losses selects the events for [Report.AddLoss], once some sandbox has been found.
func (r *Report) Losses() audit.Filter {
	first := slices.MinFunc(r.runs, func(a, b *run) int { return a.First.Compare(b.First) })
	return audit.Filter{Viewer: audit.ViewAll(), Kind: audit.Daemon, Since: first.First}
}

// AddLoss takes each of the events that [Report.Losses] selects, after the last Add.
func (r *Report) AddLoss(e *audit.Event) {
	counted := false
	for _, its := range r.runs {
		if e.Host != its.host || e.Time.Before(its.First) {
			continue
		}
		before := its.Lost
		its.AddLoss(e)
		counted = counted || its.Lost > before
	}
	if counted { // once, however many sandboxes it may have been of
		r.lost += e.Count
	}
}

// Add takes the next event.
func (r *Report) Add(e *audit.Event) {
	its := r.runOf(e)
	if its == nil {
		return
	}
	r.follow(&its.tree, e)
	switch d := (denial{use{e.Kind, e.Op, e.Target}, e.Rule, e.Reason}); {
	case e.Starts():
		its.digest, its.auditOnly = e.Digest, e.AuditOnly
	case e.Ends():
		its.end = e.Facts
		its.note(e.Reason)
	case e.Kind == audit.Limit:
		its.note(e.Reason)
	case e.Verdict == audit.Info:
	case e.Verdict != audit.Allow && e.Quiet:
		r.quiet += e.Count
	case e.Verdict == audit.WouldDeny:
		keep(r, r.waived, d, r.waived[d]+e.Count)
	case e.Verdict != audit.Allow:
		keep(r, r.denials, d, r.denials[d]+e.Count)
	case e.Kind == audit.Net:
		keep(r, r.hosts, e.Target, r.hosts[e.Target]+e.Count)
	case e.Kind == audit.Exec:
		keep(r, r.commands, e.Target, r.commands[e.Target]+e.Count)
	case e.Kind != audit.File || e.Op == string(policy.Read) || isDevice(e.Target):
	case e.Op == string(policy.Delete):
		keep(r, r.files, its.file(e.Target), "deleted")
	default:
		keep(r, r.files, its.file(e.Target), "written")
	}
}

func isDevice(name string) bool {
	inDev := strings.HasPrefix(name, "/dev/") && !strings.HasPrefix(name, "/dev/shm/")
	return inDev || strings.HasPrefix(name, "/proc/") || !path.IsAbs(name)
}

func (r *run) file(name string) file {
	if rest, inside := strings.CutPrefix(name, r.Workspace+"/"); inside && r.Started {
		return file{r.Workspace, rest}
	}
	return file{name: name}
}

func (r *run) note(sentence string) {
	if sentence != "" && len(r.notes) < maxLines && !slices.Contains(r.notes, sentence) {
		r.notes = append(r.notes, sentence)
	}
}

// change is one file, or a folder that stands for several.
type change struct{ name, what string }

// changes lists the files in the workspace or those elsewhere, in as much detail as fits in a section.
func (r *Report) changes(inside bool) (lines tally[change]) {
	several := slices.ContainsFunc(r.runs, func(other *run) bool { return other.Workspace != r.runs[0].Workspace })
	for depth := 8; depth > 0 && (lines == nil || len(lines) > maxLines); depth-- {
		lines = tally[change]{}
		for f, what := range r.files {
			if inside != (f.workspace != "") {
				continue
			}
			name := f.name
			if inside {
				name = "./" + name
			}
			parts := strings.SplitAfter(name, "/")
			shown := depth + 1
			if i := slices.Index(parts, ".git/"); i >= 0 { // a commit touches dozens of files that say nothing
				shown = min(shown, i+1)
			}
			if len(parts) > shown {
				name, what = strings.Join(parts[:shown], ""), "changed"
			}
			if inside && several {
				name = f.workspace + name[len("."):]
			}
			lines[change{name, what}]++
		}
	}
	return lines
}
