package policy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

const (
	networkSection  = "network"
	commandsSection = "commands"
)

// pathSections are those that a file engine enforces, and that binding ties to the file system.
var pathSections = []string{"files", "sockets", commandsSection}

// Reload returns the rules that replace p's, without what was granted or approved. was holds the digests of p's
// rules. Those for paths are bound anew only if they were written differently, since the sandbox may have
// changed the file system meanwhile. Call it as you would [Rules.Bind].
func (p *Policy) Reload(next *Rules, was Digests, site Site) (*Rules, []string, error) {
	var rebind bool
	var fixed []string
	for _, section := range was.differences(next.Digests()) {
		if slices.Contains(pathSections, section) {
			rebind = true
		} else if section != networkSection {
			fixed = append(fixed, section)
		}
	}
	if len(fixed) > 0 {
		return nil, nil, fmt.Errorf("only files, sockets, commands and network can change in a running sandbox, "+
			"and this policy differs in %s; keep the rest as it was, with the same --profile, or start a new sandbox",
			strings.Join(fixed, ", "))
	}
	if rebind && next.NeedsPrivate() && site.Private == "" {
		return nil, nil, errorf("--policy", 0, "the sandbox started without a $PRIVATE folder; start a new one")
	}
	replaced := func(rule Rule) bool {
		return rule.Kind.section() == networkSection || rebind && slices.Contains(pathSections, rule.Kind.section())
	}
	if !rebind {
		next = next.where(replaced)
	}
	bound, unfollowed, err := next.bind(site, next.siteRules(site), p)
	if err != nil {
		return nil, nil, err
	}
	if rebind {
		bound.List = append(bound.List, p.hiddenRestrictions(next, bound)...)
	}
	warnings := sentences(unfollowed)
	if next.SetEnv[gitLocks] != p.SetEnv[gitLocks] {
		warnings = append(warnings, gitLocks+" stays as it was, like all of the environment; "+
			"if git status is refused a lock, it works without")
	}
	// The files that the policy has ever relied on stay guarded, and those of the new one join them.
	guarded := map[string]bool{}
	for _, rule := range p.List {
		guarded[rule.Pattern] = guarded[rule.Pattern] || rule.Guards != ""
	}
	kept := p.filter(func(rule Rule) bool {
		return rule.Guards != "" || !replaced(rule) && !p.Sources[rule.Source].Live
	})
	kept.Private, kept.NeverPrivate = next.Private, next.NeverPrivate
	return kept.with(bound.filter(func(rule Rule) bool {
		if rule.Guards != "" {
			return !guarded[rule.Pattern]
		}
		return replaced(rule)
	})), warnings, nil
}

// hiddenRestrictions returns the paths that an entry of next restricts in p, but for which binding it again gave no
// rule. A sandbox can hide a symlink or one of git's places from binding, if only by a chmod.
func (p *Policy) hiddenRestrictions(next, bound *Rules) (lost []Rule) {
	type key struct {
		kind  Kind
		entry string
	}
	covered, found := map[key][]string{}, map[Rule]bool{}
	for _, rule := range p.List {
		if slices.Contains(pathSections, rule.Kind.section()) && !widens(rule.Kind) {
			entry := key{rule.Kind, rule.Entry}
			covered[entry] = append(covered[entry], rule.Pattern)
		}
	}
	for _, rule := range bound.List {
		found[rule] = true
	}
	for _, rule := range next.List {
		for _, rule.Pattern = range covered[key{rule.Kind, rule.Entry}] {
			if !found[rule] {
				found[rule] = true
				lost = append(lost, rule)
			}
		}
	}
	return lost
}

// Differs reports whether the rules for the network differ from other's, and whether those for paths do.
func (r *Rules) Differs(other *Rules) (network, paths bool) {
	differ := func(sections ...string) bool {
		in := func(rule Rule) bool { return slices.Contains(sections, rule.Kind.section()) }
		return !reflect.DeepEqual(r.filter(in).entries(), other.filter(in).entries())
	}
	return r.Private != other.Private || differ(networkSection), differ(pathSections...)
}

// Digests sums up each section of a policy as it was written, whatever the order of its rules and
// the names of its files. Bound rules cannot tell whether a policy has changed, since they depend
// on what was on disk. Digests are stored, so a later version must compute the same ones.
type Digests map[string]string

// gitLocks is a variable by which the review profile spares git a denial. It confines nothing, so digests leave it
// out: a reload from or to that profile would otherwise be refused.
const gitLocks = "GIT_OPTIONAL_LOCKS"

// Digests is for rules that are not bound yet. It leaves out the baseline's.
func (r *Rules) Digests() Digests {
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
		"grants":       {fmt.Sprint(r.Grants() == GrantsNone)},
		"limits":       {fmt.Sprintf("%d %g %d %d", r.Limits.Memory, r.Limits.CPU, r.Limits.Processes, r.Limits.Time)},
		networkSection: {fmt.Sprint(r.Private)},
	}
	if r.Grants() == GrantsAll {
		lines["grants"] = []string{GrantsAll}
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
		if !r.fixed(rule) && rule.Kind != grantsKey {
			section := rule.Kind.section()
			lines[section] = append(lines[section], fmt.Sprintf("%s %q %q %t %s",
				rule.Kind, rule.Pattern, rule.Reason, rule.Quiet, reach[part{rule.Source, section}]))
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
