package policy

import (
	"maps"
	"slices"
)

// Rules are never changed once they are bound. These make others from them.

// where returns r with some of its rules, and all of its sources.
func (r *Rules) where(keep func(Rule) bool) *Rules {
	out := *r
	out.List = []Rule{}
	for _, rule := range r.List {
		if keep(rule) {
			out.List = append(out.List, rule)
		}
	}
	return &out
}

// filter is where, but drops the sources that are left without a rule.
func (r *Rules) filter(keep func(Rule) bool) *Rules {
	out := r.where(keep)
	index := map[int]int{}
	for _, rule := range out.List {
		index[rule.Source] = 0
	}
	out.Sources = nil
	used := slices.Sorted(maps.Keys(index))
	for i, old := range used {
		index[old] = i
	}
	for _, old := range used {
		source := r.Sources[old]
		source.Extends = nil
		for _, base := range r.Sources[old].Extends {
			if i, kept := index[base]; kept {
				source.Extends = append(source.Extends, i)
			}
		}
		out.Sources = append(out.Sources, source)
	}
	for i := range out.List {
		out.List[i].Source = index[out.List[i].Source]
	}
	return out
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

// entries returns only the sources and the rules of r, in the form in which an enforcer has them.
func (r *Rules) entries() *Rules {
	return (&Rules{Sources: r.Sources, List: r.List}).ForHelper().withRoles()
}
