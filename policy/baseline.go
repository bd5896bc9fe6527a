package policy

import (
	"slices"
	"strings"
)

const onlyRestricts = "a baseline can only restrict, so "

var baselineKinds = []Kind{
	FilesDeny, FilesProtect, FilesNoDelete, FilesAsk, FilesExcept, NetworkDeny, NetworkAsk, SocketsDeny,
	CommandsDeny, CommandsAsk, SyscallsDeny, EnvDrop, grantsKey,
}

// ReadBaseline reads and checks an administrator's baseline, for [Parse].
func ReadBaseline(path string) (*Spec, error) {
	r := &Spec{Policy: path, Files: map[string]string{}}
	return r, new(loader).baseline(r, r.recordFile)
}

// baseline adds the rules of a baseline. It starts from nothing and may only restrict: an
// allowance there would widen every sandbox, and ignoring it would mislead.
func (l *loader) baseline(r *Spec, read func(string) (string, error)) error {
	l.use(r, read)
	l.fixed, l.implied = true, nil
	first := len(l.rules.List)
	top, err := l.file(r.Policy, nil)
	if err != nil {
		return locate(err, "baseline", 0)
	}
	for i, rule := range l.rules.List[first:] {
		switch {
		case rule.Kind == grantsKey && rule.Pattern != GrantsNone:
			return l.rules.errorAt(rule, onlyRestricts+"its grants can only be none; move that to a profile")
		case !slices.Contains(baselineKinds, rule.Kind):
			return l.rules.errorAt(rule, onlyRestricts+"it cannot hold %s; move that to a profile", rule.Kind)
		case isPath(rule) && strings.IndexAny(rule.Pattern, "/~") != 0:
			return l.rules.errorAt(rule, "%q is relative, and a user chooses the workspace; "+
				"start it with / or ~, or with /**/ for any folder", rule.Pattern)
		}
		l.rules.List[first+i].Name = rule.nameIn("baseline")
	}
	settings := l.merged[top]
	if len(settings.setEnv) > 0 || settings.private != nil && *settings.private {
		return errorf(r.Policy, 0, onlyRestricts+"it cannot hold env.set or network.private: true; "+
			"move that to a profile")
	}
	if settings.view != "" {
		return errorf(r.Policy, 0, "a baseline cannot choose the view, since attach never has one; "+
			"move that to a profile")
	}
	if settings.checkpoint != nil {
		return errorf(r.Policy, 0, onlyRestricts+"it cannot hold checkpoint; move that to a profile")
	}
	l.rules.NeverPrivate = settings.private != nil
	l.rules.Private = l.rules.Private && !l.rules.NeverPrivate
	l.rules.Audited = slices.Concat(l.rules.Audited, settings.audited)
	l.rules.Limits = l.rules.Limits.within(settings.limits)
	return nil
}

// Fixed returns the policy that allows every file, less the restrictions of these bound rules that
// nothing lifts: the baseline's and agentd's own.
func (r *Rules) Fixed() (*Policy, error) {
	list := r.where(func(rule Rule) bool { return r.fixed(rule) && rule.Kind != CommandsAllow }).List
	return Compile(&Rules{Sources: r.Sources, List: append(list, Rule{Kind: FilesWrite, Pattern: "/"})})
}
