// Package learn writes the policy under which a recorded run would have had no denials.
//
// The run chose every name in its events, so it can ask for anything. What it asks for is written
// as literal text, and what would undo the sandbox is left commented out for a person to decide.
package learn

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text/wording"
	"github.com/agentd/agentd/policy"
)

// maxNeeds bounds the memory that a record takes.
const maxNeeds = 200_000

// need is something that the run did or tried, and that its profile did not allow.
type need struct {
	kind         audit.Kind
	op, target   string
	rule, reason string
	quiet        bool
}

// Record gathers the events of one sandbox.
type Record struct {
	audit.Run
	// sources are the profiles and files of its policy, each after those that it extends.
	sources, profiles []string
	needs             map[need]bool

	refused, flagged, overflowed bool
}

// Add takes the next event.
func (r *Record) Add(e *audit.Event) {
	if !r.Follow(e, func() { *r = Record{needs: map[need]bool{}} }) {
		return
	}
	switch source, _, named := strings.Cut(e.Rule, ":"); {
	case e.Starts():
		r.sources = sourcesOf(e.Reason)
		r.profiles = slices.DeleteFunc(slices.Clone(r.sources), path.IsAbs)
	case e.Kind == audit.Lifecycle, e.Op == "cut":
	case e.Verdict.Refuses():
		r.refused = r.refused || e.Verdict == audit.Deny && !e.Quiet
		r.need(e)
	case e.Verdict == audit.Allow && named && source != wording.Guard && !slices.Contains(r.profiles, source):
		// A flag or a grant allowed it, or a file that may be gone.
		r.flagged = r.flagged || source == wording.Flags
		r.need(e)
	}
}

// otherEnds says, by the start of a move's detail, what it needs at the name that follows.
var otherEnds = map[string]policy.Op{
	wording.Rename + wording.To: policy.Write, wording.Rename + wording.From: policy.Delete,
	wording.Link + wording.To: policy.Write, wording.Link + wording.From: policy.Write,
}

func (r *Record) need(e *audit.Event) {
	if len(r.needs) >= maxNeeds {
		r.overflowed = true
		return
	}
	n := need{e.Kind, e.Op, e.Target, e.Rule, e.Reason, e.Quiet}
	if e.Verdict == audit.Allow {
		n.rule = ""
	}
	r.needs[n] = true
	// A refused move names one end, and the other may never have been judged.
	for prefix, op := range otherEnds {
		if other, ok := strings.CutPrefix(e.Detail, prefix); ok && e.Kind == audit.File && e.Verdict.Refuses() && path.IsAbs(other) {
			r.needs[need{kind: audit.File, op: string(op), target: other, quiet: e.Quiet}] = true
		}
	}
}

// sourcesOf reads the start event's "The policy comes from base, default, /a.yaml, flags, agentd."
func sourcesOf(reason string) (sources []string) {
	_, list, _ := strings.Cut(reason, wording.ComesFrom)
	list, _, ok := strings.Cut(list, ", "+wording.Flags+", ")
	if !ok {
		return nil
	}
	for name := range strings.SplitSeq(list, ", ") {
		if last := len(sources) - 1; last >= 0 && !path.IsAbs(name) && !slices.Contains(policy.Profiles(), name) {
			sources[last] += ", " + name
		} else {
			sources = append(sources, name)
		}
	}
	return sources
}

// base finds what to extend: the run's own policy if that still loads, else its profiles.
func (r *Record) base(profileDirs []string, p *compose.Policy) policy.Request {
	if len(r.sources) == 0 {
		p.Extends = []string{"default"}
		p.Note("WARNING: the log no longer says what the run's policy was, so this extends default.")
		return policy.Request{}
	}
	top := r.sources[len(r.sources)-1]
	if p.Extends = []string{top}; !path.IsAbs(top) {
		p.Note("It extends the profile %s, as the run did.", top)
		return policy.Request{}
	}
	// A file that does not say what it extends took that from --profile.
	for _, profile := range append([]string{""}, r.profiles...) {
		if request := (policy.Request{Policy: top, Profile: profile, ProfileDirs: profileDirs}); r.loadsAlike(&request) {
			p.Note("It extends the run's policy, so keep that file.")
			if profile != "" {
				p.Note("WARNING: use it with --profile %s, as the run did.", profile)
			}
			return request
		}
	}
	p.Extends = r.profiles
	p.Note("WARNING: the run's policy, %s, is gone or has changed. This extends only its built-in profiles,", top)
	p.Note("so it lacks that file's restrictions, and the reads that the file allowed.")
	return policy.Request{}
}

// loadsAlike reports whether a request comes to the sources that the run had.
func (r *Record) loadsAlike(request *policy.Request) bool {
	for _, name := range r.sources {
		info, err := os.Stat(name)
		descriptor := name == "/dev/stdin" || glob.Within(name, "/dev/fd") || glob.Within(name, "/proc")
		if path.IsAbs(name) && (descriptor || err != nil || !info.Mode().IsRegular()) {
			return false
		}
	}
	if request.ReadFiles() != nil {
		return false
	}
	rules, err := policy.Parse(request, nil)
	return err == nil && len(rules.Sources) > len(r.sources) &&
		slices.EqualFunc(rules.Sources[:len(r.sources)], r.sources, func(s policy.Source, name string) bool { return s.Name == name })
}
