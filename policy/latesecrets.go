package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/settings"
)

// Without a view, a file of settings that has no secret at the start is readable as it is. So it is judged again at
// each save, and refused for as long as it has one.

// LateSecret is a file of [Rules.Watched] that must not be read now.
type LateSecret struct {
	Setting
	// Why completes "This file is not readable, so …".
	Why string
}

// NamesOf lists the files for people.
func NamesOf(secrets []LateSecret) string {
	var names []string
	for _, secret := range secrets {
		names = append(names, text.Line(secret.Name))
	}
	return strings.Join(names, ", ")
}

// watch is for a file that the sandbox will read as it is.
func (s *settingsBinder) watch(o *original) {
	if s.site.View == ViewShared && !s.rules.AuditOnly {
		s.bound.Watched = append(s.bound.Watched, Setting{Name: o.Path, Paths: o.paths, Format: o.Format})
	}
}

// FindSecret reads a watched file. Call it with the user's rights.
func (s Setting) FindSecret() (found LateSecret, ok bool) {
	for _, name := range s.Paths { // a save may have put a file in a link's place
		content, err := settings.Read(name)
		if err != nil { // then the sandbox cannot read it either
			continue
		}
		made, fault := settings.Strip(s.Format, content, settings.Options{})
		switch {
		case fault != nil:
			return s.Unjudged(text.WithRemedy(fault, "mend the file")), true
		case made.SecretIn != "":
			return s.lateSecret("it now seems to hold a secret in "+text.Line(made.SecretIn), "move that out"), true
		case made.HadSecret:
			return s.lateSecret("it now seems to hold a secret", "move that out"), true
		}
	}
	return found, false
}

// Unjudged takes a watched file to have a secret, since err keeps that from being known.
func (s Setting) Unjudged(err error) LateSecret { return s.lateSecret(text.SplitRemedy(err)) }

func (s Setting) lateSecret(cause, fix string) LateSecret {
	fixes := "use run with view: own"
	if fix != "" {
		fixes = fix + ", or " + fixes
	}
	why := fmt.Sprintf("%s: %s, and the sandbox has no view of its own; %s", withoutFile(s.Format), cause, fixes)
	return LateSecret{s, why}
}

// Refusing returns r with these files refused in place of those that an earlier call named, or nil if that changes
// nothing.
func (r *Rules) Refusing(secrets []LateSecret) *Rules {
	refusals := &Rules{Sources: []Source{{Name: guardProfile, Builtin: true, Fixed: true}}}
	for _, secret := range secrets {
		for _, name := range secret.Paths {
			rule := refusals.ownRule(FilesDeny, name, "This file is not readable, so "+secret.Why+".")
			rule.Guards = lateSecretGuard
			refusals.List = append(refusals.List, rule)
		}
	}
	isRefusal := func(rule Rule) bool { return rule.Guards == lateSecretGuard }
	same := func(a, b Rule) bool { return a.Pattern == b.Pattern && a.Reason == b.Reason }
	if slices.EqualFunc(r.where(isRefusal).List, refusals.List, same) {
		return nil
	}
	return r.filter(func(rule Rule) bool { return !isRefusal(rule) }).with(refusals.filter(isRefusal))
}
