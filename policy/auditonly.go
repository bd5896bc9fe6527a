package policy

import (
	"slices"

	"github.com/agentd/agentd/internal/linux/sysnames"
)

// keptWhenAuditing are the kinds of rule that refuse no operation. network.listen only says which peers to record.
var keptWhenAuditing = []Kind{
	FilesRead, FilesWrite, FilesScratch, FilesCache, FilesSetting, filesReal,
	SocketsAllow, NetworkAllow, NetworkListen, EnvKeep, EnvDrop, ToolApproved,
}

// opened returns the rules that an audit-only sandbox runs under: they refuse only what the fixed sources do.
func (r *Rules) opened() *Rules {
	open := r.where(func(rule Rule) bool {
		return rule.Kind != CommandsAllow && (r.fixed(rule) || slices.Contains(keptWhenAuditing, rule.Kind))
	})
	open.Private = !r.NeverPrivate
	add := func(kind Kind, patterns ...string) {
		for _, pattern := range patterns {
			open.List = append(open.List, Rule{Kind: kind, Pattern: pattern, Name: "--audit-only", Role: RoleFlag})
		}
	}
	add(FilesWrite, "/", TerminalFolder)
	add(SocketsAllow, "/", "@*", "@*/**")
	for _, host := range []string{"*", "0.0.0.0/0", "[::/0]"} {
		add(NetworkAllow, host+":*", "udp://"+host+":*")
	}
	return open
}

// judge returns what decide makes of p. If an audit-only policy allows something, it is what decide makes of the rules
// as they were written, with a refusal waived.
func (p *Policy) judge(decide func(*Policy) Decision) Decision {
	d := decide(p)
	if p.asWritten == nil || !d.Allowed {
		return d
	}
	d = decide(p.asWritten)
	return Decision{Allowed: true, Rule: d.Rule, Waived: !d.Allowed}
}

// WaivedSyscalls returns the names that only --audit-only keeps from being refused, sorted. Those that
// no sandbox has are not among them, since a waived call goes on to the kernel.
func (p *Policy) WaivedSyscalls() []string {
	if p.asWritten == nil {
		return nil
	}
	refused := func(name string) bool { return p.syscalls[name] != nil || sysnames.Absent(name) }
	return slices.DeleteFunc(p.asWritten.DeniedSyscalls(), refused)
}
