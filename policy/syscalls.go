package policy

import (
	"maps"
	"slices"
)

var notDenied = implicit(syscallsDeny, "No rule denies this system call.")

// checkSyscalls refuses an allowance that could not take effect.
func (r *Rules) checkSyscalls() error {
	denied := r.deniedSyscalls()
	for _, rule := range r.List {
		if by := denied[rule.Pattern]; rule.Kind == syscallsAllow && by != nil && r.Sources[by.Source].Fixed {
			return r.errorAt(rule, "%s cannot be allowed, because of %s. %s Remove it from syscalls.allow", rule.Pattern, by.Name, by.Reason)
		}
	}
	return nil
}

// deniedSyscalls returns the denials that no file which extends theirs has lifted.
func (r *Rules) deniedSyscalls() map[string]*Rule {
	lifters := map[string][]int{}
	for _, rule := range r.List {
		if rule.Kind == syscallsAllow && !slices.Contains(lifters[rule.Pattern], rule.Source) {
			lifters[rule.Pattern] = append(lifters[rule.Pattern], rule.Source)
		}
	}
	denied := map[string]*Rule{}
	for i, rule := range r.List {
		lifts := func(source int) bool { return source != rule.Source && r.governs(source, rule.Source) }
		if rule.Kind == syscallsDeny && !slices.ContainsFunc(lifters[rule.Pattern], lifts) {
			denied[rule.Pattern] = &r.List[i]
		}
	}
	return denied
}

// Syscall judges a system call by name.
func (p *Policy) Syscall(name string) Decision {
	if rule := p.syscalls[name]; rule != nil {
		return Decision{Allowed: false, Rule: rule}
	}
	return p.waive(Decision{Allowed: true, Rule: notDenied}, func(wanted *Policy) Decision { return wanted.Syscall(name) })
}

// DeniedSyscalls returns the names that Syscall refuses, sorted.
func (p *Policy) DeniedSyscalls() []string { return slices.Sorted(maps.Keys(p.syscalls)) }
