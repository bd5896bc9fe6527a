package policy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/netip"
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

func (k Kind) section() string {
	section, _, _ := strings.Cut(string(k), ".")
	return section
}

// Digests sums up each section of a policy as it was written, whatever the order of its rules and
// the names of its files. Bound rules cannot tell whether a policy has changed, since they depend
// on what was on disk.
type Digests map[string]string

// Digests is for rules that are not bound yet. It leaves out the baseline's.
func (r *Rules) Digests() Digests {
	// An exemption reaches only some files, so a rule counts together with those that reach it.
	type scope struct {
		source  int
		section string
	}
	exemptions, reach := map[scope][]string{}, map[scope]string{}
	for _, rule := range r.List {
		if rule.Kind == filesExcept || rule.Kind == syscallsAllow || rule.Kind == envKeep {
			for _, source := range append([]int{rule.Source}, r.Sources[rule.Source].Extends...) {
				at := scope{source, rule.Kind.section()}
				exemptions[at] = append(exemptions[at], rule.Pattern)
			}
		}
	}
	for at, patterns := range exemptions {
		reach[at] = digest(patterns)
	}
	lines := map[string][]string{
		"grants": {fmt.Sprint(r.Grants() == GrantsNone)}, "limits": {fmt.Sprintf("%d %g %d %d", r.Limits.Memory, r.Limits.CPU, r.Limits.Processes, r.Limits.Time)},
		networkSection: {fmt.Sprint(r.Private)},
	}
	if r.Grants() == GrantsAll {
		lines["grants"] = []string{GrantsAll}
	}
	for name, tool := range r.Tools {
		tool.File, tool.Line = "", 0
		lines["tools"] = append(lines["tools"], fmt.Sprintf("%s %#v", name, tool))
	}
	for _, c := range r.Credentials {
		c.Source, c.Line = "", 0
		lines["credentials"] = append(lines["credentials"], fmt.Sprintf("%#v", c))
	}
	for _, op := range r.Audited {
		lines["audit"] = append(lines["audit"], string(op))
	}
	for name, value := range r.SetEnv {
		lines["env"] = append(lines["env"], name+"="+value)
	}
	for _, rule := range r.List {
		if section := rule.Kind.section(); !r.Sources[rule.Source].Fixed && rule.Kind != grantsKey {
			lines[section] = append(lines[section], fmt.Sprintf("%s %q %q %t %s", rule.Kind, rule.Pattern, rule.Reason, rule.Quiet, reach[scope{rule.Source, section}]))
		}
	}
	digests := Digests{}
	for section, list := range lines {
		digests[section] = digest(list)
	}
	return digests
}

func digest(lines []string) string {
	slices.Sort(lines)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(lines), "\x00")))
	return fmt.Sprintf("%x", sum[:16])
}

// Differences returns the names of the sections that differ, sorted.
func (d Digests) Differences(other Digests) []string {
	both := Digests{}
	maps.Copy(both, d)
	maps.Copy(both, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(section string) bool { return d[section] == other[section] })
}

// ErrNotLive means that a sandbox's rules for files, sockets and commands cannot change at all.
var ErrNotLive = errors.New("an older agentd started this sandbox, and only its network rules can change; start a new one")

// Fixed returns the sections among differences that cannot change in a running sandbox.
func Fixed(differences []string) []string {
	return slices.DeleteFunc(slices.Clone(differences), func(section string) bool {
		return section == networkSection || slices.Contains(pathSections, section)
	})
}

// Reload returns the rules that take the place of p's, without what was granted or approved. Those for
// paths are bound anew only if they were written differently, since the sandbox has had its hands on the
// file system meanwhile. Without a site only the network's can change. Call it as you would [Rules.Bind].
func (p *Policy) Reload(next *Rules, differences []string, site *Site) (*Rules, []string, error) {
	rebind := slices.ContainsFunc(differences, func(section string) bool { return slices.Contains(pathSections, section) })
	if rebind && site == nil {
		return nil, nil, ErrNotLive
	} else if rebind && next.NeedsPrivate() && site.Private == "" {
		return nil, nil, &Error{File: "--policy", Message: "the sandbox started without a $PRIVATE folder; start a new one"}
	}
	replaced := func(rule Rule) bool {
		return rule.Kind.section() == networkSection || rebind && slices.Contains(pathSections, rule.Kind.section())
	}
	protectsPolicy := func(r *Rules, rule Rule) bool {
		return r.Sources[rule.Source].Fixed && slices.Contains([]string{policyFileReason, toolReason, credentialFileReason, credentialProgramReason}, rule.Reason)
	}
	if !rebind {
		next = next.filter(replaced, true)
	}
	bound, warnings := next, []string(nil)
	if site != nil {
		var err error
		if bound, warnings, err = next.bind(*site, next.siteRules(*site), p); err != nil {
			return nil, nil, err
		}
	}
	if rebind {
		bound.List = append(bound.List, p.outOfSight(next, bound)...)
	}
	protected := map[string]bool{}
	kept := p.filter(func(rule Rule) bool {
		if protectsPolicy(p.Rules, rule) {
			protected[rule.Pattern] = true
			return true
		}
		return !replaced(rule) && !p.Sources[rule.Source].Live
	}, false)
	kept.Private, kept.NeverPrivate = next.Private, next.NeverPrivate
	return kept.with(bound.filter(func(rule Rule) bool {
		if protectsPolicy(bound, rule) {
			return !protected[rule.Pattern]
		}
		return replaced(rule)
	}, false)), warnings, nil
}

// outOfSight returns what restrictions cover in p, and no longer in bound, although next has the same
// entries. A sandbox can hide a symlink or one of git's places from binding, if only by a chmod.
func (p *Policy) outOfSight(next, bound *Rules) (lost []Rule) {
	entry := func(rule Rule) string { // its name, less that of its file
		_, list, _ := strings.Cut(rule.Name, ":"+string(rule.Kind))
		return string(rule.Kind) + list
	}
	covered, found := map[string][]string{}, map[Rule]bool{}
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

func (r *Rules) entries() Rules { return Rules{Sources: r.Sources, List: r.List} }

// NetworkGain names an entry by which p may allow more of the network than old does, or returns "".
// Entries are compared as written, so it can name one that allows nothing new.
func (p *Policy) NetworkGain(old *Policy) string {
	if pattern := p.extra(networkAllow, old.Rules); pattern != "" {
		return "adds " + pattern + " to network.allow"
	}
	if pattern := p.extra(hostApproved, old.Rules); pattern != "" {
		return "approves " + pattern
	}
	if pattern := p.extra(networkAsk, old.Rules, networkAllow); pattern != "" {
		return "adds " + pattern + " to network.ask"
	}
	if pattern := old.extra(networkDeny, p.Rules); pattern != "" {
		return "takes " + pattern + " from network.deny"
	}
	if p.Private && !old.Private {
		return "sets network.private"
	}
	before := old.Peers()
	for _, peer := range p.Peers() {
		if !slices.ContainsFunc(before, func(o netip.Prefix) bool { return o.Bits() <= peer.Bits() && o.Contains(peer.Addr()) }) {
			return "adds " + peer.String() + " to network.listen"
		}
	}
	return ""
}

// extra returns an entry of one kind that other has neither so nor as a wider kind, or "".
func (r *Rules) extra(kind Kind, other *Rules, wider ...Kind) string {
	known := map[string]bool{}
	for _, rule := range other.List {
		known[rule.Pattern] = known[rule.Pattern] || rule.Kind == kind || slices.Contains(wider, rule.Kind)
	}
	for _, rule := range r.List {
		if rule.Kind == kind && !known[rule.Pattern] {
			return rule.Pattern
		}
	}
	return ""
}
