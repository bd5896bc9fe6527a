package livepolicy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/engine"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/userfs"
	"github.com/agentd/agentd/internal/daemon/view"
	"github.com/agentd/agentd/internal/daemon/view/mirror"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// A view follows the rules in two ways: real paths come and go inside its covers, and folders that Landlock lacks are
// mirrored. What a change takes away goes before the rules are switched, and what it adds comes afterwards.

// changeFiles switches the rules for paths from old to p, and the view with them. If a person has asked for that, what
// cannot be added to the view is an error. Otherwise it is recorded.
func (l *Policy) changeFiles(rules *policy.Rules, old, p *policy.Policy, asked bool) (warnings []string, err error) {
	if err := l.narrowView(old, p); err != nil {
		return nil, err
	}
	if err := l.changePaths(rules, p); err != nil {
		return nil, err
	}
	warnings, err = l.widenView(old, p, asked)
	if !asked {
		l.noteLeftovers(warnings)
	}
	return warnings, err
}

// warnOfHiding names the places where a change would put real files over the sandbox's own.
func (l *Policy) warnOfHiding(old, p *policy.Policy) (warnings []string) {
	if len(l.changedReals(old, p)) == 0 {
		return nil
	}
	names, _ := l.View.WouldHide(old, p) // the change itself reports a view that cannot be entered
	for _, name := range names {
		warnings = append(warnings, fmt.Sprintf("the real %s now hides what the sandbox had written there; "+
			"that shows again when the allowance ends, as a grant does with a reload", text.Line(name)))
	}
	return warnings
}

// narrowView takes from the view what p lacks.
func (l *Policy) narrowView(old, p *policy.Policy) error {
	changed, wanted := l.changedReals(old, p), engine.Mirrored(&l.Record.Plan, p)
	if len(engine.Mirrored(&l.Record.Plan, old)) > 0 {
		hidesOthers := !slices.Equal(hiding(old), hiding(p))
		err := l.Mirrors.Withdraw(func(folder string) bool {
			// A mirror has its own mounts of the covers beneath it.
			holds := func(r view.Reals) bool { return glob.Within(r.Cover, folder) }
			return hidesOthers || !slices.Contains(wanted, folder) || slices.ContainsFunc(changed, holds)
		})
		if err != nil {
			return err
		}
	}
	if len(changed) > 0 && l.Engine.BrokerActs() {
		if err := l.Mirrors.WarnBroker(); err != nil {
			return err
		}
	}
	return l.remount(changed, l.View.Unbind)
}

// widenView gives the view what p adds.
func (l *Policy) widenView(old, p *policy.Policy, asked bool) (warnings []string, err error) {
	if l.View == nil {
		return nil, nil
	}
	defer l.View.Changed(p)
	err = l.remount(l.changedReals(old, p), l.View.Bind)
	if err != nil && asked {
		return nil, api.BadPolicy.Errorf("%v", err)
	}
	if err != nil {
		warnings = append(warnings, err.Error())
	}
	refused, err := l.showMirrors(p)
	had := engine.Mirrored(&l.Record.Plan, old)
	for _, folder := range slices.Sorted(maps.Keys(refused)) {
		const remedy = "name a folder inside it, end other grants with a reload, or start a new sandbox that allows it"
		switch why := refused[folder]; {
		case l.Record.Plan.TrapReads != "":
			warnings = append(warnings,
				fmt.Sprintf("programs in %s can be read but not executed, since %v", folder, why))
		case asked && !slices.Contains(had, folder):
			return nil, api.BadPolicy.Errorf("%s cannot be made readable, since %v; %s", folder, why, remedy)
		default:
			warnings = append(warnings,
				fmt.Sprintf("%s is allowed but cannot be read, since %v; %s", folder, why, remedy))
		}
	}
	return warnings, err
}

// hiding lists the rules that say what may not be read inside an allowed folder.
func hiding(p *policy.Policy) (rules []string) {
	for _, rule := range p.List {
		if rule.Kind == policy.FilesDeny || rule.Kind == policy.FilesExcept {
			rules = append(rules, string(rule.Kind)+rule.Pattern)
		}
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

// changedReals returns what p asks of each cover in which old has other real paths.
func (l *Policy) changedReals(old, p *policy.Policy) (changed []view.Reals) {
	before, after := old.View(), p.View()
	_, writable := l.Record.Plan.Roots()
	for _, cover := range after.Covers {
		inside := func(all []policy.Real) []policy.Real {
			return slices.DeleteFunc(slices.Clone(all), func(r policy.Real) bool {
				return !glob.Within(r.Pattern, glob.Escape(cover.Path))
			})
		}
		if !slices.Equal(inside(before.Real), inside(after.Real)) {
			reals := view.Reals{Cover: cover.Path, Policy: p, KernelWrites: writable.Covers(cover.Path)}
			changed = append(changed, reals)
		}
	}
	return changed
}

// remount takes one step in each cover, while no process can meet its mounts on their way.
func (l *Policy) remount(covers []view.Reals, step func(context.Context, view.Reals) error) (err error) {
	if len(covers) == 0 {
		return nil
	}
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	l.Still(func() {
		_, err = userfs.Do(ctx, l.Files, func() (_ struct{}, err error) {
			for _, reals := range covers {
				err = errors.Join(err, step(ctx, reals))
			}
			return struct{}{}, err
		})
	})
	return err
}

// showMirrors returns why each folder that could not be mirrored could not.
func (l *Policy) showMirrors(p *policy.Policy) (refused map[string]error, err error) {
	plan := &l.Record.Plan
	if plan.Spares == "" {
		return nil, nil
	}
	rules := &mirror.Rules{Folders: engine.Mirrored(plan, p), Policy: p, UID: l.Record.User.UID}
	for _, root := range plan.Domain.Roots {
		rules.Roots = append(rules.Roots, root.Path)
	}
	return l.Mirrors.Show(rules)
}

// FollowFolders brings the mirrors to where the granted folders are now.
func (l *Policy) FollowFolders() error {
	p := l.Current.Load()
	warnings, err := l.widenView(p, p, false)
	l.noteLeftovers(warnings)
	return err
}

// noteLeftovers records the warnings of a change that nobody waits for.
func (l *Policy) noteLeftovers(warnings []string) {
	for _, warning := range warnings {
		l.Events.Add(events.Lifecycle(audit.OpLeftover, "", "After the change, "+warning+"."))
	}
}
