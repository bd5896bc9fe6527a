package broker

import (
	"errors"
	"fmt"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

const remedy = "start a new sandbox, with grants: all if it is to take such changes"

// Carry says whether a sandbox with this plan can go from one policy to the next, since neither its
// filter nor its Landlock domain can change. It returns the plan's Hidden from then on, and what will
// not work although it is allowed. Call it with the rights of the sandbox's user.
func (p *Plan) Carry(old, next *policy.Policy) (hidden bool, warnings []string, err error) {
	switch {
	case next.Restricts(policy.Delete) && !p.Shortening:
		return false, nil, errors.New("files.no_delete would not hold: the sandbox started without any, so the calls that shorten an open file are not judged; " + remedy)
	case next.Restricts(policy.Exec) && !p.Commands && (p.LSM || p.TrapReads == ""):
		return false, nil, errors.New("rules for commands would not hold: the sandbox started without any, so what it executes is not judged by name; " + remedy)
	case p.LSM && old.File(policy.Exec, "").Allowed != next.File(policy.Exec, "").Allowed:
		return false, nil, errors.New("under the lsm engine, commands.allow can change, but cannot come or go as a whole; start a new sandbox")
	case p.LSM: // if Landlock is its second layer, nothing is ever widened
		return false, nil, nil
	}
	hidden = p.Hidden
	for _, g := range p.Domain.Grants {
		switch {
		case g.Write && !next.Throughout(policy.Write, g.Path):
			return false, nil, fmt.Errorf("the kernel lets this sandbox write to %s, and cannot take that back; keep it allowed, or start a new sandbox", g.Path)
		case hidden || next.Throughout(policy.Read, g.Path):
		case p.TrapReads == "":
			return false, nil, fmt.Errorf("the kernel lets this sandbox read all of %s, and cannot take that back; %s", g.Path, remedy)
		default:
			hidden = true
		}
	}
	for _, rule := range p.ungranted(old, next) {
		if p.TrapReads == "" {
			return false, nil, fmt.Errorf("%s needs %s to be readable, and the kernel fixed what this sandbox may read at its start; %s", rule.Name, rule.Pattern, remedy)
		}
		warnings = append(warnings, fmt.Sprintf("programs in %s can be read but not executed, since the sandbox started without grants: all", rule.Pattern))
	}
	if next.Restricts(policy.Connect) && !p.TrapSends {
		warnings = append(warnings, "the sockets in sockets.allow can be connected to, but not sent to by name, since the sandbox started without any and without grants: all")
	}
	return hidden, warnings, nil
}

// ungranted returns the new allowances that reach past what Landlock grants.
func (p *Plan) ungranted(old, next *policy.Policy) (rules []policy.Rule) {
	allows := func(rule policy.Rule) bool { return rule.Kind == policy.FilesRead || rule.Kind == policy.FilesWrite }
	known := map[string]bool{}
	for _, rule := range old.List {
		known[rule.Pattern] = known[rule.Pattern] || allows(rule)
	}
	readable, _ := p.grants()
	for _, rule := range next.List {
		if !allows(rule) || known[rule.Pattern] {
			continue
		}
		prefix := literalPrefix(rule.Pattern)
		absent := next.Sources[rule.Source].Builtin && len(glob.Matches(rule.Pattern)) == 0 // as at a start
		if !readable.covers(prefix) && !throughLink(prefix) && !absent {
			rules = append(rules, rule)
		}
	}
	return rules
}
