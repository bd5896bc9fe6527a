// Package replay takes a sandbox's steps in the real workspace: forward to apply a draft, back to undo a checkpoint.
//
// It first plans, from what each path holds now, and changes nothing if there is a conflict. Each change is then one
// rename, of content that is kept elsewhere. So after a kill or a full disk every path holds its old or its new
// content, and the same plan finds what is left to do.
//
//	plan.go     which steps can be taken
//	git.go      a repository's own files; refs.go, index.go and stash.go merge those that both sides have changed
//	branches.go what git itself would refuse of the new refs
//	judge.go    the policy, for a draft
//	write.go    the changes
package replay

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/workspace/change"
	"github.com/agentd/agentd/policy"
)

// Options are the user's choices.
type Options struct {
	// Paths are resolved. Without any, all steps are taken.
	Paths []string
	// KeepMine leaves the files that have changed outside too, and Force replaces them.
	KeepMine, Force bool
	// HasDrafts says that one may build on the commits that an undo takes away.
	HasDrafts bool
	Progress  change.Progress
}

// Problem is why a step is not taken.
type Problem struct{ Path, Why string }

// Conflicts is the error of a command that has changed nothing.
type Conflicts []Problem

func (c Conflicts) Error() string { return text.Count(uint64(len(c)), "conflict", "conflicts") }

// Outcome is what a command has done.
type Outcome struct {
	Direction change.Direction
	// Files counts those of the project that it has changed, and Repositories lists the git folders.
	Files        int
	Repositories []string
	// Kept are the conflicts that were left, and Refused what the policy does not allow.
	Kept, Refused []Problem
	// Notes are sentences on what else the user should know.
	Notes []string
	// Remains says that a draft still holds something.
	Remains bool
}

// Apply carries a draft over. What it has carried over is then no longer in the list, and is on the disk.
func Apply(r *change.Record, list *change.List, rules *policy.Policy, o Options) (Outcome, error) {
	p := newPlan(r, list, change.Forward, o)
	defer p.close()
	p.judge = newJudge(p, rules)
	if err := p.carryOut(list.Steps); err != nil {
		return p.Outcome, err
	}
	list.Steps = slices.DeleteFunc(list.Steps, func(s *change.Step) bool { return p.taken[s] })
	p.Remains = slices.ContainsFunc(list.Steps, func(s *change.Step) bool { return !s.OnlyFolderTime() })
	if err := p.syncWorkspace(); err != nil || !p.Remains {
		return p.Outcome, err
	}
	return p.Outcome, r.StoreSteps(list)
}

// Undo puts back what a checkpoint has. If that has been done already, it takes the undo back. The same command thus
// does the opposite once finish has been called, so that must be the caller's last act.
func Undo(r *change.Record, list *change.List, o Options) (_ Outcome, finish func() error, _ error) {
	steps := slices.DeleteFunc(slices.Clone(list.Steps), func(s *change.Step) bool {
		return !s.IsSandboxes() || s.Kept && !o.Force
	})
	direction := list.Underway
	if direction == 0 {
		direction = directionOf(steps, o.Paths)
	}
	steps = slices.DeleteFunc(steps, func(s *change.Step) bool { return s.Undone == (direction == change.Back) })

	p := newPlan(r, list, direction, o)
	defer p.close()
	p.lookAtLeftOut()
	if err := p.carryOut(steps); err != nil {
		return p.Outcome, nil, err
	}
	for _, s := range p.steps {
		s.Kept = !p.taken[s]
		if p.taken[s] {
			s.Undone = direction == change.Back
		}
	}
	finish, err := r.Promise(list)
	return p.Outcome, finish, err
}

// directionOf goes forward only if all that was chosen is undone. A folder's time does not count.
func directionOf(steps []*change.Step, paths []string) change.Direction {
	direction := change.Back
	for _, s := range steps {
		switch {
		case !isChosen(s.Path, paths) || s.OnlyFolderTime():
		case s.Undone:
			direction = change.Forward
		default:
			return change.Back
		}
	}
	return direction
}

func isChosen(name string, paths []string) bool {
	return len(paths) == 0 || slices.ContainsFunc(paths, func(chosen string) bool { return glob.Within(name, chosen) })
}

// carryOut takes those of the steps that the user has chosen.
func (p *plan) carryOut(steps []*change.Step) error {
	if err := p.choose(steps); err != nil {
		return err
	}
	if err := p.checkRoots(); err != nil {
		return err
	}
	if p.resumed {
		p.removeLeftovers()
	}
	if err := p.make(); err != nil {
		return err
	}
	if len(p.Kept) > 0 && !p.KeepMine {
		return Conflicts(p.Kept)
	}
	if err := p.keepReplaced(); err != nil {
		return fmt.Errorf("nothing was changed, since what would be replaced cannot be kept: %w", err)
	}
	if p.judge != nil {
		p.judge.notePassed()
	}
	p.list.Underway, p.list.Chosen = p.Direction, p.Paths
	if err := p.StoreSteps(p.list); err != nil {
		return err
	}
	if err := p.write(); err != nil {
		return text.WithRemedy(err, "it is half done and nothing is lost, so mend that and run the command again")
	}
	p.list.Underway, p.list.Chosen = 0, nil
	return p.Relock()
}

// checkRoots fails if the user has moved the workspace. The sandbox may have removed it.
func (p *plan) checkRoots() error {
	for _, root := range p.Roots {
		if s := p.list.Find(root); p.now(root).Kind != change.Folder && (s == nil || s.Before.Kind == s.After.Kind) {
			return fmt.Errorf("%s is no longer there; if it has been moved, move it back first", root)
		}
	}
	return nil
}

// choose takes the folders along that lead to a chosen path.
func (p *plan) choose(steps []*change.Step) error {
	if p.resumed && !slices.Equal(p.Paths, p.list.Chosen) {
		if len(p.list.Chosen) == 0 {
			return errors.New("the last command was cut short; finish it first, by running it without a path")
		}
		return fmt.Errorf("the last command was cut short; finish it first, with %s", text.Command(p.list.Chosen))
	}
	for _, chosen := range p.Paths {
		if p.Covers(path.Dir(chosen)) && p.InGit(path.Dir(chosen)) && chosen != p.Workspace {
			return fmt.Errorf("%s is a part of a repository, which holds together only as a whole; name its git folder",
				chosen)
		}
		if !slices.ContainsFunc(steps, func(s *change.Step) bool { return glob.Within(s.Path, chosen) }) {
			return fmt.Errorf("the sandbox has no change at %s that is left to take; agentctl diff lists them", chosen)
		}
	}
	for _, s := range steps {
		from, to := p.ends(s)
		leadsThere := slices.ContainsFunc(p.Paths, func(chosen string) bool { return glob.Within(chosen, s.Path) })
		if isChosen(s.Path, p.Paths) || leadsThere && to.Kind == change.Folder && from.Kind != change.Folder {
			p.steps = append(p.steps, s)
		}
	}
	return nil
}

// keepReplaced copies what an undo is about to replace, unless the checkpoint has that, so that it can be taken back.
func (p *plan) keepReplaced() error {
	if p.Kind != api.Checkpoint {
		return nil
	}
	for _, m := range p.moves {
		if m.step == nil {
			continue
		}
		from, _ := p.ends(m.step)
		m.step.By = change.Sandbox
		if !m.forced && from.Content.Path == "" {
			continue
		}
		kept := m.now
		if err := p.Keep(&kept); err != nil {
			return err
		}
		*from = kept
		m.step.SameContent = m.step.SameContent && !m.forced
	}
	return nil
}
