// Package report sums up one sandbox's events on a page.
package report

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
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

func (t tally[K]) add(key K, count uint64) bool {
	_, known := t[key]
	if known || len(t) < maxKept {
		t[key] += count
		return true
	}
	return false
}

// ranked returns the keys, the commonest first.
func (t tally[K]) ranked(name func(K) string) []K {
	return slices.SortedFunc(maps.Keys(t), func(a, b K) int { return cmp.Or(cmp.Compare(t[b], t[a]), strings.Compare(name(a), name(b))) })
}

func (r *Report) restart() {
	*r = Report{files: map[string]string{}, hosts: tally[string]{}, commands: tally[string]{}, denials: tally[denial]{}, waived: tally[denial]{}}
}

// Add takes the next event.
func (r *Report) Add(e *audit.Event) {
	if !r.Follow(e, r.restart) {
		return
	}
	kept := true
	switch {
	case e.Kind == audit.Lifecycle && e.Op == "end", e.Kind == audit.Limit:
		r.note(e.Reason)
	case e.Verdict == audit.Info:
	case e.Verdict != audit.Allow && e.Quiet:
		r.quiet += e.Count
	case e.Verdict == audit.WouldDeny:
		kept = r.waived.add(denial{e.Op, e.Target, e.Rule, e.Reason}, e.Count)
	case e.Verdict != audit.Allow:
		kept = r.denials.add(denial{e.Op, e.Target, e.Rule, e.Reason}, e.Count)
	case e.Kind == audit.Net:
		kept = r.hosts.add(e.Target, e.Count)
	case e.Kind == audit.Exec:
		kept = r.commands.add(e.Target, e.Count)
	case e.Kind == audit.File && e.Op != "read" && !isDevice(e.Target):
		if kept = len(r.files) < maxKept || r.files[e.Target] != ""; kept {
			r.files[e.Target] = map[bool]string{true: "deleted", false: "written"}[e.Op == "delete"]
		}
	}
	r.overflowed = r.overflowed || !kept
}

func isDevice(name string) bool {
	return strings.HasPrefix(name, "/dev/") && !strings.HasPrefix(name, "/dev/shm/") || strings.HasPrefix(name, "/proc/") || !path.IsAbs(name)
}

func (r *Report) note(sentence string) {
	if sentence != "" && len(r.notes) < maxLines && !slices.Contains(r.notes, sentence) {
		r.notes = append(r.notes, sentence)
	}
}

// change is one file, or a folder that stands for several.
type change struct{ name, what string }

// changes lists the files in the workspace or those elsewhere, in as much detail as fits in limit lines.
func (r *Report) changes(inside bool, limit int) (lines tally[change]) {
	for depth := 8; depth > 0 && (lines == nil || len(lines) > limit); depth-- {
		lines = tally[change]{}
		for name, what := range r.files {
			rest, in := strings.CutPrefix(name, r.Workspace+"/")
			if in = in && r.Started; in != inside {
				continue
			} else if in {
				name = "./" + rest
			}
			parts := strings.SplitAfter(name, "/")
			keep := depth + 1
			if i := slices.Index(parts, ".git/"); i >= 0 { // a commit touches dozens of files that say nothing
				keep = min(keep, i+1)
			}
			if len(parts) > keep {
				name, what = strings.Join(parts[:keep], ""), "changed"
			}
			lines[change{name, what}]++
		}
	}
	return lines
}
