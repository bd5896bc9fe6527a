package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/match/glob"
)

// The built-in profiles name the usual places in the home folder. Binding fits them to the user's own set-up.

// isUsual reports whether a rule is a built-in one for a path in the home folder.
func (b *binder) isUsual(rule Rule) bool {
	return strings.HasPrefix(rule.Pattern, "~/") && b.rules.Sources[rule.Source].Builtin
}

// followSetUp adds the places to which the user's variables have moved the usual ones, and takes back each built-in
// allowance that a symlink leads too far. setEnv is changed to name the folders that are allowed.
func (b *binder) followSetUp(setEnv map[string]string) error {
	if b.startedByRelease() {
		b.keepEarlierProfiles()
	}
	b.moves = b.site.relocations()
	var restrictions, caches, allowances []Rule
	for _, t := range b.trails {
		switch {
		case !b.isUsual(t.rule) || !b.isMoved(t.rule):
		case t.rule.Kind == FilesCache:
			caches = append(caches, t.rule)
		case widens(t.rule.Kind):
			allowances = append(allowances, t.rule)
		default:
			restrictions = append(restrictions, t.rule)
		}
	}
	for _, rule := range slices.Compact(restrictions) {
		if err := b.moveRestriction(rule); err != nil {
			return b.rules.errorAt(rule, "%v", err)
		}
	}
	b.landmarks = b.findLandmarks()
	b.trails = slices.DeleteFunc(b.trails, func(t trail) bool {
		return len(t.steps) > 1 && b.isUsual(t.rule) && widens(t.rule.Kind) && !b.mayLead(t.rule, t.end())
	})
	for _, rule := range slices.Compact(slices.Concat(caches, allowances)) {
		b.moveAllowance(rule, setEnv)
	}
	return nil
}

func (b *binder) isMoved(usual Rule) bool {
	return slices.ContainsFunc(b.moves, func(move relocation) bool {
		_, applies := move.apply(usual.Pattern)
		return applies
	})
}

// moveRestriction has a restriction cover each place that a variable gives, besides the usual one.
func (b *binder) moveRestriction(usual Rule) error {
	for _, move := range b.moves {
		pattern, applies := move.apply(usual.Pattern)
		if !applies {
			continue
		}
		// To refuse the whole home folder would refuse every tool, and what lies directly in it is closed anyway.
		if name, plain := glob.Literal(pattern); plain && b.holdsHome(b.links.Resolve(name)) {
			continue
		}
		rule := usual
		rule.Pattern = pattern
		rule.Reason = fmt.Sprintf("%s %s puts it here.", rule.Reason, move.name())
		if err := b.addPath(rule); err != nil {
			return err
		}
	}
	return nil
}

// moveAllowance has an allowance cover each place that a variable gives. The usual one stays, since some programs heed
// no variable. But an agent's usual state folder may hold another account's login.
func (b *binder) moveAllowance(usual Rule, setEnv map[string]string) {
	for _, move := range b.moves {
		pattern, applies := move.apply(usual.Pattern)
		if !applies || move.guessed {
			continue
		}
		moved := trail{usual, b.links.Follow(pattern)}
		// A part of a cache is of no use where the cache itself may not go.
		stranded := !b.isCached(moved) && b.isCached(trail{usual, b.links.Follow(b.usualPattern(usual))})
		if stranded || !b.mayLead(usual, moved.end()) {
			continue
		}
		if (usual.Kind == FilesWrite || b.isState(usual)) && glob.Within(usual.Pattern, move.usual) {
			b.trails = slices.DeleteFunc(b.trails, func(t trail) bool { return t.rule == usual })
			if usual.Pattern == move.usual && setEnv[move.name()] == b.site.expandHome(move.usual) {
				setEnv[move.name()] = move.to
			}
		}
		b.keep(moved.rule, moved.steps...)
	}
}

// mayLead reports whether a built-in allowance may go where a variable or a symlink leads it.
func (b *binder) mayLead(usual Rule, to string) bool {
	switch {
	case to == b.landmarks.home+usual.Pattern[1:]:
		return true
	case usual.Kind == FilesCache:
		return !b.landmarks.hiddenBy(to)
	}
	return !b.landmarks.uncoveredBy(to)
}

func (b *binder) usualPattern(usual Rule) string { return glob.Escape(b.site.Home) + usual.Pattern[1:] }

func (b *binder) locate(usual string) string { return b.site.locate(usual, b.moves) }

// keepEarlierProfiles has a sandbox that an earlier release started keep what its profiles then opened and closed in
// the home folder, and what they protected. The kernel has fixed what it may read, and its broker guards no files.
func (b *binder) keepEarlierProfiles() {
	isSettled := func(rule Rule) bool {
		effect := pathKinds[rule.Kind]
		return rule.Kind == FilesProtect && rule.Entry != placeSettings ||
			strings.HasPrefix(rule.Entry, "~/") && (effect.gives|effect.takes)&mayRead != 0
	}
	for index, source := range b.rules.Sources {
		same := func(old Source) bool { return old.Builtin && old.Name == source.Name }
		if !source.Builtin || !slices.ContainsFunc(b.inForce.Sources, same) {
			continue
		}
		b.trails = slices.DeleteFunc(b.trails, func(t trail) bool {
			return t.rule.Source == index && isSettled(t.rule)
		})
		for _, rule := range b.inForce.List {
			if same(b.inForce.Sources[rule.Source]) && isSettled(rule) {
				rule.Source = index
				b.keep(rule, glob.Step{Pattern: rule.Pattern})
			}
		}
	}
}

// end returns the resolved path that a trail leads to. A wildcard in it stands as it is, like one more name.
func (t trail) end() string {
	pattern := t.steps[len(t.steps)-1].Pattern
	if name, plain := glob.Literal(pattern); plain {
		return name
	}
	return pattern
}

func (b *binder) holdsHome(dir string) bool {
	return glob.Within(b.links.Resolve(b.site.Home), dir) || glob.Within(b.links.Resolve(b.site.AccountHome), dir)
}
