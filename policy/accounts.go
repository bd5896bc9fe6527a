package policy

import (
	"slices"

	"github.com/agentd/agentd/internal/linux/account"
	"github.com/agentd/agentd/internal/text/settings"
)

// The services that know a directory's users also check passwords or look up hosts, on the same socket. So they stay
// closed, and the view has the sandbox's own user in its files.

// bindAccount adds the copies that hold what the site's files lack, or warns that there can be none.
func (b *binder) bindAccount(bound *Rules) (warnings []*Error) {
	lacking := b.site.Account
	if b.inForce != nil || lacking == (account.Lines{}) {
		return nil
	}
	if b.site.View == ViewOwn {
		bound.Settings = slices.Concat(bound.Settings,
			b.extended(account.UsersFile, lacking.Users), b.extended(account.GroupsFile, lacking.Groups))
		return nil
	}
	if lacking.Users == "" || b.opensNameService {
		return nil
	}
	return []*Error{errorf(account.UsersFile, 0, "your account is not listed here, and the sandbox has no view of its "+
		"own, so ssh and whoami may fail; use run with view: own, or list your name service's socket in sockets.allow")}
}

func (b *binder) extended(file, lines string) []Setting {
	if lines == "" {
		return nil
	}
	return []Setting{{Name: file, Paths: []string{b.links.Resolve(file)}, Format: settings.Verbatim, Append: lines}}
}

// openNameServices drops a profile's quiet denial of a socket that the user allows. It is there only to keep lookups
// that fall back to files out of the summary.
func (b *binder) openNameServices() {
	var allowed []string
	for _, t := range b.trails {
		if t.rule.Kind == SocketsAllow && !b.rules.Sources[t.rule.Source].Builtin {
			allowed = append(allowed, t.end())
		}
	}
	before := len(b.trails)
	b.trails = slices.DeleteFunc(b.trails, func(t trail) bool {
		source := b.rules.Sources[t.rule.Source]
		hushes := t.rule.Kind == SocketsDeny && t.rule.Quiet && source.Builtin && !source.Fixed
		return hushes && (holdsAny(t.end(), allowed) || liesInAny(t.end(), allowed))
	})
	b.opensNameService = len(b.trails) < before
}
