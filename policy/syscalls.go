package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/agentd/agentd/internal/linux/sysnames"
)

var notDenied = implicit(SyscallsDeny, "No rule denies this system call.")

// checkSyscalls refuses a rule that could not take effect.
func (r *Rules) checkSyscalls() error {
	denied := r.deniedSyscalls()
	for _, rule := range r.List {
		switch by := denied[rule.Pattern]; {
		case rule.Kind == SyscallsAllow && by != nil && r.fixed(*by):
			return r.errorAt(rule, "%s cannot be allowed, because of %s. %s Remove it from syscalls.allow",
				rule.Pattern, by.Name, by.Reason)
		case rule.Kind == SyscallsAllow && sysnames.Absent(rule.Pattern) && !r.lists(SyscallsDeny, rule.Pattern):
			return r.errorAt(rule, "%s cannot be allowed, because no filter can see its flags; "+
				"it fails with ENOSYS, and programs fall back. Remove it from syscalls.allow", rule.Pattern)
		case rule.Kind == SyscallsDeny && sysnames.Unfiltered(rule.Pattern):
			return r.errorAt(rule, "%s cannot be denied, because the kernel lets it past every filter; "+
				"remove it from syscalls.deny", rule.Pattern)
		}
	}
	return nil
}

// deniedSyscalls returns the denials that no file which extends theirs has lifted.
func (r *Rules) deniedSyscalls() map[string]*Rule {
	lifters := map[string][]int{}
	for _, rule := range r.List {
		if rule.Kind == SyscallsAllow && !slices.Contains(lifters[rule.Pattern], rule.Source) {
			lifters[rule.Pattern] = append(lifters[rule.Pattern], rule.Source)
		}
	}
	denied := map[string]*Rule{}
	for i, rule := range r.List {
		lifts := func(source int) bool { return source != rule.Source && r.governs(source, rule.Source) }
		if rule.Kind == SyscallsDeny && !slices.ContainsFunc(lifters[rule.Pattern], lifts) {
			denied[rule.Pattern] = &r.List[i]
		}
	}
	return denied
}

// Syscall judges a system call by name.
func (p *Policy) Syscall(name string) Decision {
	return p.judge(func(p *Policy) Decision {
		return Decision{Allowed: p.syscalls[name] == nil, Rule: cmp.Or(p.syscalls[name], notDenied)}
	})
}

// DeniedSyscalls returns the names that Syscall refuses, sorted.
func (p *Policy) DeniedSyscalls() []string { return slices.Sorted(maps.Keys(p.syscalls)) }
