// Package report sums up one sandbox's events on a page.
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

// Report gathers the events of one sandbox.
type Report struct {
	audit.Run
	notes           []string
	files           map[string]string // by path, what happened last
	hosts, commands tally[string]
	denials, waived tally[denial]
	quiet           uint64
	overflowed      bool
}

type denial struct{ op, target, rule, reason string }

type tally[K comparable] map[K]uint64

// keep sets a list's entry, unless that would make the list too long.
func keep[K comparable, V any](r *Report, list map[K]V, key K, value V) {
	if _, known := list[key]; known || len(list) < maxKept {
		list[key] = value
	} else {
		r.overflowed = true
	}
}

// ranked returns the keys, the commonest first.
func (t tally[K]) ranked(name func(K) string) []K {
	return slices.SortedFunc(maps.Keys(t), func(a, b K) int {
		return cmp.Or(cmp.Compare(t[b], t[a]), strings.Compare(name(a), name(b)))
	})
}

func (r *Report) restart() {
	*r = Report{
		files: map[string]string{}, hosts: tally[string]{}, commands: tally[string]{},
		denials: tally[denial]{}, waived: tally[denial]{},
	}
}

// Add takes the next event.
func (r *Report) Add(e *audit.Event) {
	if !r.Follow(e, r.restart) {
		return
	}
	switch d := (denial{e.Op, e.Target, e.Rule, e.Reason}); {
	case e.Ends(), e.Kind == audit.Limit:
		r.note(e.Reason)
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
		keep(r, r.files, e.Target, "deleted")
	default:
		keep(r, r.files, e.Target, "written")
	}
}

func isDevice(name string) bool {
	inDev := strings.HasPrefix(name, "/dev/") && !strings.HasPrefix(name, "/dev/shm/")
	return inDev || strings.HasPrefix(name, "/proc/") || !path.IsAbs(name)
}

func (r *Report) note(sentence string) {
	if sentence != "" && len(r.notes) < maxLines && !slices.Contains(r.notes, sentence) {
		r.notes = append(r.notes, sentence)
	}
}

// change is one file, or a folder that stands for several.
type change struct{ name, what string }

// changes lists the files in the workspace or those elsewhere, in as much detail as fits in a section.
func (r *Report) changes(inside bool) (lines tally[change]) {
	for depth := 8; depth > 0 && (lines == nil || len(lines) > maxLines); depth-- {
		lines = tally[change]{}
		for name, what := range r.files {
			rest, in := strings.CutPrefix(name, r.Workspace+"/")
			if inside != (in && r.Started) {
				continue
			}
			if inside {
				name = "./" + rest
			}
			parts := strings.SplitAfter(name, "/")
			shown := depth + 1
			if i := slices.Index(parts, ".git/"); i >= 0 { // a commit touches dozens of files that say nothing
				shown = min(shown, i+1)
			}
			if len(parts) > shown {
				name, what = strings.Join(parts[:shown], ""), "changed"
			}
			lines[change{name, what}]++
		}
	}
	return lines
}
