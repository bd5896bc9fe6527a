package policy

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

const networkSection = "network"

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
		"grants": {fmt.Sprint(r.NoGrants)}, "limits": {fmt.Sprintf("%d %g %d %d", r.Limits.Memory, r.Limits.CPU, r.Limits.Processes, r.Limits.Time)},
		networkSection: {fmt.Sprint(r.Private)},
	}
	for _, op := range r.Audited {
		lines["audit"] = append(lines["audit"], string(op))
	}
	for name, value := range r.SetEnv {
		lines["env"] = append(lines["env"], name+"="+value)
	}
	for _, rule := range r.List {
		if section := rule.Kind.section(); !r.Sources[rule.Source].Fixed {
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

// WithNetworkOf returns r with the network section of other, which need not be bound.
func (r *Rules) WithNetworkOf(other *Rules) *Rules {
	merged := *r
	merged.Private, merged.List = other.Private, nil
	kept := 0 // the sources that an earlier call added go again
	for _, rule := range r.List {
		if rule.Kind.section() != networkSection {
			merged.List, kept = append(merged.List, rule), max(kept, rule.Source+1)
		}
	}
	merged.Sources = slices.Clone(r.Sources[:kept])
	for _, source := range other.Sources {
		source.Extends = slices.Clone(source.Extends)
		for i := range source.Extends {
			source.Extends[i] += kept
		}
		merged.Sources = append(merged.Sources, source)
	}
	for _, rule := range other.List {
		if rule.Kind.section() == networkSection {
			rule.Source += kept
			merged.List = append(merged.List, rule)
		}
	}
	return &merged
}

// NetworkGain names an entry by which p may allow more of the network than old does, or returns "".
// Entries are compared as written, so it can name one that allows nothing new.
func (p *Policy) NetworkGain(old *Policy) string {
	if pattern := p.extra(networkAllow, old.Rules); pattern != "" {
		return "adds " + pattern + " to network.allow"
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

// extra returns an entry of one kind that other lacks, or "".
func (r *Rules) extra(kind Kind, other *Rules) string {
	known := map[string]bool{}
	for _, rule := range other.List {
		known[rule.Pattern] = known[rule.Pattern] || rule.Kind == kind
	}
	for _, rule := range r.List {
		if rule.Kind == kind && !known[rule.Pattern] {
			return rule.Pattern
		}
	}
	return ""
}
