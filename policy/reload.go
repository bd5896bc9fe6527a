package policy

import (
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

// Reload returns the rules that take the place of p's, whose digests are was, without what was granted
// or approved. Those for paths are bound anew only if they were written differently, since the sandbox has
// had its hands on the file system meanwhile. Call it as you would [Rules.Bind].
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
		return nil, nil, fmt.Errorf("only files, sockets, commands and network can change in a running sandbox, and this policy differs in %s; "+
			"keep the rest as it was, with the same --profile, or start a new sandbox", strings.Join(fixed, ", "))
	} else if rebind && next.NeedsPrivate() && site.Private == "" {
		return nil, nil, &Error{File: "--policy", Message: "the sandbox started without a $PRIVATE folder; start a new one"}
	}
	replaced := func(rule Rule) bool {
		return rule.Kind.section() == networkSection || rebind && slices.Contains(pathSections, rule.Kind.section())
	}
	upgraded := *p
	upgraded.Rules = p.withRoles()
	upgraded.Upgrade()
	p = &upgraded
	if !rebind {
		next = next.filter(replaced, true)
	}
	bound, warnings, err := next.bind(site, next.siteRules(site), p)
	if err != nil {
		return nil, nil, err
	}
	if rebind {
		bound.List = append(bound.List, p.outOfSight(next, bound)...)
	}
	if next.SetEnv[gitLocks] != p.SetEnv[gitLocks] {
		warnings = append(warnings, gitLocks+" stays as it was, like all of the environment; if git status is refused a lock, it works without")
	}
	protected := map[string]bool{}
	kept := p.filter(func(rule Rule) bool {
		if rule.Guards != "" {
			protected[rule.Pattern] = true
			return true
		}
		return !replaced(rule) && !p.Sources[rule.Source].Live
	}, false)
	kept.Private, kept.NeverPrivate = next.Private, next.NeverPrivate
	return kept.with(bound.filter(func(rule Rule) bool {
		if rule.Guards != "" {
			return !protected[rule.Pattern]
		}
		return replaced(rule)
	}, false)), warnings, nil
}

// outOfSight returns what restrictions cover in p, and no longer in bound, although next has the same
// entries. A sandbox can hide a symlink or one of git's places from binding, if only by a chmod.
func (p *Policy) outOfSight(next, bound *Rules) (lost []Rule) {
	type key struct {
		kind  Kind
		entry string
	}
	entry := func(rule Rule) key { return key{rule.Kind, rule.Entry} }
	covered, found := map[key][]string{}, map[Rule]bool{}
	for _, rule := range p.List {
		if slices.Contains(pathSections, rule.Kind.section()) && !widens(rule.Kind) {
			covered[entry(rule)] = append(covered[entry(rule)], rule.Pattern)
		}
	}
	for _, rule := range bound.List {
		found[rule] = true
	}
	for _, rule := range next.List {
		for _, rule.Pattern = range covered[entry(rule)] {
			if !found[rule] {
				found[rule], lost = true, append(lost, rule)
			}
		}
	}
	return lost
}

// filter returns r with some of its rules, and unless allSources only with the sources of those.
func (r *Rules) filter(keep func(Rule) bool, allSources bool) *Rules {
	out := *r
	out.List = slices.DeleteFunc(slices.Clone(r.List), func(rule Rule) bool { return !keep(rule) })
	if allSources {
		return &out
	}
	index := map[int]int{}
	for _, rule := range out.List {
		index[rule.Source] = 0
	}
	out.Sources = nil
	for _, old := range slices.Sorted(maps.Keys(index)) { // a source comes after those that it extends
		source := r.Sources[old]
		source.Extends = nil
		for _, base := range r.Sources[old].Extends {
			if i, used := index[base]; used {
				source.Extends = append(source.Extends, i)
			}
		}
		index[old], out.Sources = len(out.Sources), append(out.Sources, source)
	}
	for i := range out.List {
		out.List[i].Source = index[out.List[i].Source]
	}
	return &out
}

// mapRules returns a copy of r with change made to each rule.
func (r *Rules) mapRules(change func(*Rule)) *Rules {
	out := *r
	out.List = slices.Clone(r.List)
	for i := range out.List {
		change(&out.List[i])
	}
	return &out
}

// with returns r with the rules of other added.
func (r *Rules) with(other *Rules) *Rules {
	out := *r
	out.List, out.Sources = slices.Clone(r.List), slices.Clone(r.Sources)
	for _, source := range other.Sources {
		source.Extends = slices.Clone(source.Extends)
		for i := range source.Extends {
			source.Extends[i] += len(r.Sources)
		}
		out.Sources = append(out.Sources, source)
	}
	for _, rule := range other.List {
		rule.Source += len(r.Sources)
		out.List = append(out.List, rule)
	}
	return &out
}

// Differs reports whether the rules for the network differ from other's, and whether those for paths do.
func (r *Rules) Differs(other *Rules) (network, paths bool) {
	differ := func(sections ...string) bool {
		in := func(rule Rule) bool { return slices.Contains(sections, rule.Kind.section()) }
		return !reflect.DeepEqual(r.filter(in, false).entries(), other.filter(in, false).entries())
	}
	return r.Private != other.Private || differ(networkSection), differ(pathSections...)
}

func (r *Rules) entries() Rules {
	return Rules{Sources: r.Sources, List: r.ForHelper().withRoles().List}
}
