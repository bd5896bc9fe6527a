// Package learn writes the policy under which a recorded run would have had no denials.
//
// The run chose every name in its events, so it can ask for anything. What it asks for is written
// as literal text, and what would undo the sandbox is left commented out for a person to decide.
package learn

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/advise/compose"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// maxNeeds bounds the memory that a record takes.
const maxNeeds = 200_000

// need is something that the run did or tried, and that its profile did not allow.
type need struct {
	kind       audit.Kind
	op, target string
	quiet      bool
	// refusal is zero for what something besides the profile allowed, and for the other end of a move.
	refusal
}

type refusal struct {
	list  policy.Kind
	role  policy.Role
	cause policy.Cause
	// rule and reason are only shown.
	rule, reason string
}

// Record gathers the events of one sandbox.
type Record struct {
	audit.Run
	// sources are the profiles and files of its policy, each after those that it extends.
	sources, profiles []string
	needs             map[need]bool

	// otherProfiles says that a profile may be in force which is not among those.
	otherProfiles bool

	refused, flagged, overflowed bool
}

// Add takes the next event.
func (r *Record) Add(e *audit.Event) {
	if !r.Follow(e, func() { *r = Record{needs: map[need]bool{}, otherProfiles: true} }) {
		return
	}
	switch {
	case e.Starts():
		r.sources, r.profiles = chosenSources(e)
		r.otherProfiles = false
	case e.Kind == audit.Lifecycle:
		_, profiles := chosenSources(e) // of a reload
		isOther := func(name string) bool { return !slices.Contains(r.profiles, name) }
		r.otherProfiles = r.otherProfiles || slices.ContainsFunc(profiles, isOther)
	case e.Op == audit.OpCut:
	case e.Verdict.Refuses():
		r.refused = r.refused || e.Verdict == audit.Deny && !e.Quiet
		r.need(e)
	case e.Verdict == audit.Allow && r.mayNotLast(e):
		r.flagged = r.flagged || e.Role == policy.RoleFlag
		r.need(e)
	}
}

// mayNotLast reports whether the rule that allowed an event may be missing from what the policy will extend.
func (r *Record) mayNotLast(e *audit.Event) bool {
	switch e.Role {
	case policy.RoleFlag, policy.RoleFile, policy.RoleBaseline:
		return true
	case policy.RoleGrant:
		return e.Kind == audit.Net || e.Kind == audit.DNS
	}
	return e.Role == policy.RoleProfile && r.otherProfiles
}

func (r *Record) need(e *audit.Event) {
	if len(r.needs) >= maxNeeds {
		r.overflowed = true
		return
	}
	n := need{kind: e.Kind, op: e.Op, target: e.Target, quiet: e.Quiet}
	if e.Verdict.Refuses() {
		n.refusal = refusal{e.List, e.Role, e.Cause, e.Rule, e.Reason}
		// A refused move names one end, and the other may never have been judged.
		op := policy.Write
		if e.Action == audit.Rename && e.From != "" {
			op = policy.Delete
		}
		if other := cmp.Or(e.From, e.To); path.IsAbs(other) {
			r.needs[need{kind: audit.File, op: string(op), target: other, quiet: e.Quiet}] = true
		}
	}
	r.needs[n] = true
}

// chosenSources names the sources that the user chose, and the built-in profiles among them.
func chosenSources(e *audit.Event) (all, profiles []string) {
	for _, source := range e.Sources {
		if source.Role == policy.RoleProfile {
			profiles = append(profiles, source.Name)
		}
		joinsAnyway := strings.HasSuffix(path.Dir(source.Name), "/"+policy.SavedFolder)
		if source.Role == policy.RoleProfile || source.Role == policy.RoleFile && !joinsAnyway {
			all = append(all, source.Name)
		}
	}
	return all, profiles
}

// base finds what to extend: the run's own policy if that still loads, else its profiles.
func (r *Record) base(profileDirs []string, p *compose.Policy) policy.Spec {
	if len(r.sources) == 0 {
		p.Extends = []string{"default"}
		p.Note("WARNING: the log no longer says what the run's policy was, so this extends default.")
		return policy.Spec{}
	}
	top := r.sources[len(r.sources)-1]
	if !path.IsAbs(top) {
		p.Extends = outermost(r.profiles)
		p.Note("It extends the profile %s, as the run did.", strings.Join(p.Extends, " and "))
		if i := slices.IndexFunc(r.sources, path.IsAbs); i >= 0 {
			p.Note("WARNING: add %s to extends; the run had that profile too.", r.sources[i])
		}
		return policy.Spec{}
	}
	p.Extends = []string{top}
	// A file that does not say what it extends took that from --profile.
	choices := [][]string{nil, outermost(r.profiles)}
	for _, profile := range r.profiles {
		choices = append(choices, []string{profile})
	}
	for _, profiles := range choices {
		request := policy.Spec{Policy: top, Profiles: profiles, ProfileDirs: profileDirs}
		if r.loadsAlike(&request) {
			p.Note("It extends the run's policy, so keep that file.")
			if profiles != nil {
				p.Note("WARNING: use it with --profile %s, as the run did.", strings.Join(profiles, " --profile "))
			}
			return request
		}
	}
	p.Extends = r.profiles
	p.Note("WARNING: the run's policy, %s, is gone or has changed. This extends only its built-in profiles,", top)
	p.Note("so it lacks that file's restrictions, and the reads that the file allowed.")
	return policy.Spec{}
}

// outermost returns those of some built-in profiles that no other of them extends.
func outermost(profiles []string) []string {
	rules, err := policy.Parse(&policy.Spec{Profiles: profiles}, nil)
	if err != nil { // an earlier release had another
		return profiles
	}
	return slices.DeleteFunc(slices.Clone(profiles), func(name string) bool {
		index := slices.IndexFunc(rules.Sources, func(s policy.Source) bool { return s.Name == name })
		return slices.ContainsFunc(rules.Sources, func(s policy.Source) bool {
			return slices.Contains(profiles, s.Name) && slices.Contains(s.Extends, index)
		})
	})
}

// loadsAlike reports whether a request comes to the sources that the run had.
func (r *Record) loadsAlike(request *policy.Spec) bool {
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
	named := func(s policy.Source, name string) bool { return s.Name == name }
	return err == nil && len(rules.Sources) > len(r.sources) &&
		slices.EqualFunc(rules.Sources[:len(r.sources)], r.sources, named)
}
