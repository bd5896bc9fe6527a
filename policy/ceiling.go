package policy

import "slices"

// network.only is a ceiling. A name is allowed only where an entry for names covers it, and an address only where an
// entry for addresses does. It denies nothing, since a name beneath the ceiling may lead to any address.

// aboveCeiling stands for the entry that network.only lacks.
var aboveCeiling = &Rule{
	Kind: NetworkOnly, Name: "baseline:" + string(NetworkOnly), Role: RoleBaseline, Source: -1,
	Reason: "The administrator allows only some hosts and ports, and this is not one of them.",
}

// beneathCeiling cuts the allowances of one name or address down to the ports that its entries of network.only have.
func (t *hostTable) beneathCeiling(rules netRules) netRules {
	if !t.hasCeiling {
		return rules
	}
	var within []Ports
	for _, r := range rules {
		if r.rule.Kind == NetworkOnly {
			within = append(within, r.ports...)
		}
	}
	for i, r := range rules {
		if r.opens() {
			rules[i].ports = commonPorts(r.ports, within)
		}
	}
	return append(rules, netRule{rule: aboveCeiling})
}

func commonPorts(some, others []Ports) (common []Ports) {
	for _, a := range some {
		for _, b := range others {
			both := Ports{a.UDP, max(a.Low, b.Low), min(a.High, b.High)}
			if a.UDP == b.UDP && both.Low <= both.High {
				common = append(common, both)
			}
		}
	}
	return common
}

// wholeAboveCeiling reports whether there is a ceiling, and it has none of a name's ports.
func (rules netRules) wholeAboveCeiling() bool {
	isEntry := func(r netRule) bool { return r.rule.Kind == NetworkOnly && r.rule != aboveCeiling }
	isCeiling := func(r netRule) bool { return r.rule == aboveCeiling }
	return slices.ContainsFunc(rules, isCeiling) && !slices.ContainsFunc(rules, isEntry)
}

// ceilingGain names an entry by which r's ceiling may be higher than old's, or returns "".
func (r *Rules) ceilingGain(old *Rules) string {
	if !old.has(NetworkOnly) {
		return ""
	}
	if !r.has(NetworkOnly) {
		return "lacks network.only"
	}
	if pattern := r.extra(NetworkOnly, old); pattern != "" {
		return "adds " + pattern + " to network.only"
	}
	return ""
}
