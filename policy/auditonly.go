package policy

import (
	"slices"

	"github.com/agentd/agentd/internal/linux/sysnames"
)

// keptWhenAuditing are the kinds of rule that refuse no operation. network.listen only says which
// peers to record.
var keptWhenAuditing = []Kind{FilesRead, FilesWrite, SocketsAllow, NetworkAllow, NetworkListen, EnvKeep, EnvDrop, ToolApproved}

// compileAuditOnly returns a policy that refuses only what the fixed sources do. Its decisions are
// those of r, with each other refusal waived.
func compileAuditOnly(r *Rules) (*Policy, error) {
	wanted, err := compile(r)
	if err != nil {
		return nil, err
	}
	open := *r
	open.Private = !r.NeverPrivate
	open.List = slices.DeleteFunc(slices.Clone(r.List), func(rule Rule) bool {
		return rule.Kind == CommandsAllow || !r.Sources[rule.Source].Fixed && !slices.Contains(keptWhenAuditing, rule.Kind)
	})
	add := func(kind Kind, patterns ...string) {
		for _, pattern := range patterns {
			open.List = append(open.List, Rule{Kind: kind, Pattern: pattern, Name: "--audit-only", Role: RoleFlag})
		}
	}
	add(FilesWrite, "/")
	add(SocketsAllow, "/", "@*", "@*/**")
	for _, host := range []string{"*", "0.0.0.0/0", "[::/0]"} {
		add(NetworkAllow, host+":*", "udp://"+host+":*")
	}
	p, err := compile(&open)
	if err == nil {
		p.wanted = wanted
	}
	return p, err
}

// waive returns d, unless that allows something in an audit-only policy. Then it is the verdict of
// the rules as they were written.
func (p *Policy) waive(d Decision, ask func(wanted *Policy) Decision) Decision {
	if p.wanted == nil || !d.Allowed {
		return d
	}
	d = ask(p.wanted)
	d.Allowed, d.Waived = true, !d.Allowed
	return d
}

// WaivedSyscalls returns the names that only --audit-only keeps from being refused, sorted. Those that
// no sandbox has are not among them, since a waived call goes on to the kernel.
func (p *Policy) WaivedSyscalls() []string {
	if p.wanted == nil {
		return nil
	}
	return slices.DeleteFunc(p.wanted.DeniedSyscalls(), func(name string) bool { return p.syscalls[name] != nil || sysnames.Absent(name) })
}
