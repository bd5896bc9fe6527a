package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/agentd/agentd/internal/daemon/view/mirror"
	"github.com/agentd/agentd/internal/helper/broker"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/landlock"
	"github.com/agentd/agentd/policy"
)

// addSpares prepares for folders that are granted later.
func (b *planner) addSpares(view string) {
	if view == "" || b.policy.Grants() != policy.GrantsAuto || b.policy.AuditOnly {
		return
	}
	b.Spares = view
	for _, spare := range mirror.SparePaths(view) {
		b.addRoot(spare, false)
	}
}

func isSpare(plan *broker.Plan, root landlock.Root) bool {
	return plan.Spares != "" && slices.Contains(mirror.SparePaths(plan.Spares), root.Path)
}

// Mirrored lists the paths that the user allows and Landlock does not, if the sandbox has spares to mirror them in.
// None lies in another. It does not look whether they are folders.
func Mirrored(plan *broker.Plan, p *policy.Policy) (paths []string) {
	if plan.Spares == "" {
		return nil
	}
	readable, _ := plan.Roots()
	for _, rule := range p.List {
		name, literal := glob.Literal(rule.Pattern)
		own := !p.Sources[rule.Source].Builtin
		if own && literal && isAllowance(rule) && !readable.Covers(name) && p.MayRead(name) {
			paths = append(paths, name)
		}
	}
	slices.Sort(paths)
	var outermost []string
	for _, name := range paths {
		if !slices.ContainsFunc(outermost, func(outer string) bool { return glob.Within(name, outer) }) {
			outermost = append(outermost, name)
		}
	}
	return outermost
}

// isMirrored reports whether all that an allowance names lies in a folder among mirrored.
func isMirrored(rule policy.Rule, mirrored []string) bool {
	return slices.ContainsFunc(mirrored, func(folder string) bool {
		exists := policy.NearestFolder(glob.Escape(folder)) == folder
		return exists && glob.Within(glob.LiteralPrefix(rule.Pattern), folder)
	})
}

// unreadable says why a sandbox whose reads are not trapped cannot take an allowance that no mirror serves.
func unreadable(plan *broker.Plan, rule policy.Rule) error {
	const fixed = "the kernel fixed what this sandbox may read at its start"
	const orRestart = "or start a new sandbox that allows it or has grants: all"
	needs := fmt.Sprintf("%s needs %s to be readable", rule.Name, rule.Pattern)
	if plan.Spares == "" {
		return fmt.Errorf("%s, and %s. Only a sandbox with a view can be given more folders; %s", needs, fixed, remedy)
	}
	needs += ", but " + fixed + ", and only whole folders can be added"
	name, literal := glob.Literal(rule.Pattern)
	info, err := os.Lstat(name)
	switch {
	case literal && errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s. There is no such folder; make it first, %s", needs, orRestart)
	case literal && err != nil:
		return fmt.Errorf("%s: %w; name one that the user can reach", needs, err)
	case literal && info.IsDir(): // a profile's
		return fmt.Errorf("%s, by rules of your own; add it to your policy, %s", needs, orRestart)
	}
	return fmt.Errorf("%s; grant the folder that holds it, %s", needs, orRestart)
}
