package policy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Digests sums up each section of a policy as it was written, whatever the order of its rules and
// the names of its files. Bound rules cannot tell whether a policy has changed, since they depend
// on what was on disk. Digests are stored, so a later version must compute the same ones.
type Digests map[string]string

// gitLocks is a variable by which the review profile spares git a denial. It confines nothing, so digests leave it
// out: a reload from or to that profile would otherwise be refused.
const gitLocks = "GIT_OPTIONAL_LOCKS"

// Digests is for rules that are not bound yet. It leaves out the baseline's.
func (r *Rules) Digests() Digests {
	chosen := r.where(func(rule Rule) bool { return !r.relaysNotifications(rule) })
	return chosen.digests(func(rule Rule) bool { return !r.fixed(rule) })
}

// Sum is the digest of a whole policy. baseline is [Rules.Baseline].
func (d Digests) Sum(baseline string) string {
	lines := []string{"baseline " + baseline}
	for section, sum := range d {
		lines = append(lines, section+" "+sum)
	}
	return digest(lines)
}

// AfterBaseline returns d as it is for the same policy under the baseline that r has taken since.
func (d Digests) AfterBaseline(r *Rules) Digests {
	next := maps.Clone(d)
	next[string(grantsKey)] = digest([]string{r.grantsLine()})
	return next
}

func (r *Rules) grantsLine() string {
	if r.Grants() == GrantsAll {
		return GrantsAll
	}
	return fmt.Sprint(r.Grants() == GrantsNone)
}

func baselineDigest(fixed *Rules, settings *document, noTools bool) string {
	alone := &Rules{Sources: fixed.Sources, List: fixed.List, Audited: settings.audited, Limits: settings.limits}
	digests := alone.digests(func(Rule) bool { return true })
	digests["forbids"] = fmt.Sprint(settings.private != nil, noTools)
	return digests.Sum("")
}

func (r *Rules) digests(counts func(Rule) bool) Digests {
	// An exception lifts only the rules of some files, so each rule is summed up with the exceptions that can lift it.
	type part struct {
		source  int
		section string
	}
	exceptions, reach := map[part][]string{}, map[part]string{}
	for _, rule := range r.List {
		if rule.Kind == FilesExcept || rule.Kind == SyscallsAllow || rule.Kind == EnvKeep {
			for _, source := range append([]int{rule.Source}, r.Sources[rule.Source].Extends...) {
				at := part{source, rule.Kind.section()}
				exceptions[at] = append(exceptions[at], rule.Pattern)
			}
		}
	}
	for at, patterns := range exceptions {
		reach[at] = digest(patterns)
	}
	lines := map[string][]string{
		"grants":       {r.grantsLine()},
		"limits":       {fmt.Sprintf("%d %g %d %d", r.Limits.Memory, r.Limits.CPU, r.Limits.Processes, r.Limits.Time)},
		networkSection: {fmt.Sprint(r.Private)},
	}
	if r.SharedView {
		lines["view"] = []string{string(ViewShared)}
	}
	for name, tool := range r.Tools {
		tool.File, tool.Line = "", 0
		lines["tools"] = append(lines["tools"], name+" "+asJSON(tool))
	}
	for _, c := range r.Credentials {
		c.Source, c.Line = "", 0
		lines["credentials"] = append(lines["credentials"], asJSON(c))
	}
	for _, op := range r.Audited {
		lines["audit"] = append(lines["audit"], string(op))
	}
	for name, value := range r.SetEnv {
		if name != gitLocks {
			lines["env"] = append(lines["env"], name+"="+value)
		}
	}
	for _, rule := range r.List {
		if counts(rule) && rule.Kind != grantsKey {
			section := rule.Kind.section()
			line := fmt.Sprintf("%s %q %q %t %s",
				rule.Kind, rule.Pattern, rule.Reason, rule.Quiet, reach[part{rule.Source, section}])
			if rule.Public {
				line += " public"
			}
			lines[section] = append(lines[section], line)
		}
	}
	digests := Digests{}
	for section, list := range lines {
		digests[section] = digest(list)
	}
	return digests
}

// asJSON spells an entry as it is stored, so that its digest outlasts a new field.
func asJSON[T Tool | Credential](entry T) string {
	text, _ := json.Marshal(entry) // these types always can be
	return string(text)
}

func digest(lines []string) string {
	slices.Sort(lines)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(lines), "\x00")))
	return fmt.Sprintf("%x", sum[:16])
}

// differences returns the names of the sections that differ, sorted.
func (d Digests) differences(other Digests) []string {
	both := Digests{}
	maps.Copy(both, d)
	maps.Copy(both, other)
	maps.DeleteFunc(both, func(section, _ string) bool { return d[section] == other[section] })
	return slices.Sorted(maps.Keys(both))
}
