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
	moves := b.site.relocations()
	var restrictions, allowances []Rule
	for _, t := range b.trails {
		switch {
		case !b.isUsual(t.rule):
		case widens(t.rule.Kind):
			allowances = append(allowances, t.rule)
		default:
			restrictions = append(restrictions, t.rule)
		}
	}
	for _, rule := range slices.Compact(restrictions) {
		if err := b.moveRestriction(rule, moves); err != nil {
			return b.rules.errorAt(rule, "%v", err)
		}
	}
	b.landmarks = b.findLandmarks()
	b.trails = slices.DeleteFunc(b.trails, func(t trail) bool {
		return len(t.steps) > 1 && b.isUsual(t.rule) && widens(t.rule.Kind) && !b.mayLead(t.rule, t.end())
	})
	for _, rule := range slices.Compact(allowances) {
		b.moveAllowance(rule, moves, setEnv)
	}
	return nil
}

// moveRestriction has a restriction cover each place that a variable gives, besides the usual one.
func (b *binder) moveRestriction(usual Rule, moves []relocation) error {
	for _, move := range moves {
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
// no variable. But a folder that is really written, which is an agent's state, may hold another account's login.
func (b *binder) moveAllowance(usual Rule, moves []relocation, setEnv map[string]string) {
	for _, move := range moves {
		pattern, applies := move.apply(usual.Pattern)
		if !applies || move.guessed {
			continue
		}
		moved := trail{usual, b.links.Follow(pattern)}
		moved.rule.Pattern = pattern
		if !b.mayLead(usual, moved.end()) {
			continue
		}
		if usual.Kind == FilesWrite && usual.Pattern == move.usual {
			b.trails = slices.DeleteFunc(b.trails, func(t trail) bool { return t.rule == usual })
			if setEnv[move.name()] == b.site.expandHome(move.usual) {
				setEnv[move.name()] = move.to
			}
		}
		b.keep(moved.rule, moved.steps...)
	}
}

// mayLead reports whether a built-in allowance may go where a variable or a symlink leads it.
func (b *binder) mayLead(usual Rule, to string) bool {
	return to == b.landmarks.home+usual.Pattern[1:] || !b.landmarks.uncoveredBy(to)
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
