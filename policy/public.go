package policy

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/agentd/agentd/internal/match/glob"
)

// File modes keep an ordinary user from the secrets in the system's folders, and do not hold root back. So for root the
// built-in allowances of those folders are public ones: they allow reading only what every user may read. The modes
// are looked at by the enforcers, at each open.

// processFolders is not public. A process must read its own, and agentd's guards keep it from an outsider's.
const processFolders = "/proc/[0-9]*"

var notPublic = refuse(implicit(FilesRead, ""), CauseNotPublic,
	"Not every user may read this, so it may hold a secret of the system's. Name it with --allow-read if it is needed.")

// limitRoot returns bound rules, of which for root those that allow reading the system are public.
func (b *binder) limitRoot(rules []Rule) []Rule {
	// The broker of a sandbox that an earlier version started knows no such rule.
	if b.site.UID != 0 || b.inForce != nil && b.site.Since.IsZero() {
		return rules
	}
	var system []string
	for _, rule := range rules {
		if b.isProfilesRead(rule) && path.IsAbs(rule.Entry) {
			system = append(system, rule.Pattern)
		}
	}
	home := glob.Escape(b.links.Resolve(b.site.Home))
	for i, rule := range rules {
		// A variable or a link may lead another built-in allowance into the system, and a home folder may lie there.
		holds := func(folder string) bool {
			return glob.Within(rule.Pattern, folder) && (!glob.Within(rule.Pattern, home) || glob.Within(folder, home))
		}
		if !b.isProfilesRead(rule) || !slices.ContainsFunc(system, holds) {
			continue
		}
		rules[i].Public = true
		if rule.Pattern == "/proc" {
			rule.Pattern = processFolders
			rules = append(rules, rule)
		}
	}
	return rules
}

func (b *binder) isProfilesRead(rule Rule) bool {
	return rule.Kind == FilesRead && b.rules.Sources[rule.Source].Role() == RoleProfile && rule.Name != heldName
}

// NeedsPublic reports whether a resolved path may be read only if it [IsPublic], or might but for --audit-only.
func (p *Policy) NeedsPublic(name string) bool {
	return p.at(name).onlyPublic || p.asWritten != nil && p.asWritten.NeedsPublic(name)
}

// IsPublic reports whether every user may read the file that has this mode and this resolved path.
func IsPublic(name string, mode fs.FileMode) bool {
	if mode&syscall.S_IROTH == 0 {
		return false
	}
	for name != "/" && name != "." {
		name = path.Dir(name)
		var folder syscall.Stat_t
		if err := syscall.Lstat(name, &folder); err != nil || folder.Mode&syscall.S_IXOTH == 0 {
			return false
		}
	}
	return true
}

// ReadPrivate is File(Read, name) for a file that is not public.
func (p *Policy) ReadPrivate(name string) Decision {
	return p.judge(func(p *Policy) Decision {
		s := p.at(name)
		if s.onlyPublic {
			return notPublic
		}
		return s.decide(mayRead)
	})
}

// FileNow is [Policy.File], and also looks at the file's modes where those count.
func (p *Policy) FileNow(op Op, name string) Decision {
	if op == Read && p.NeedsPublic(name) {
		if info, err := os.Lstat(name); err == nil && !IsPublic(name, info.Mode()) {
			return p.ReadPrivate(name)
		}
	}
	return p.File(op, name)
}
