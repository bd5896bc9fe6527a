package view

import (
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// followWorktrees returns the job of giving a stand-in to each linked worktree that a cover hides, also to one that is
// added outside later. Git would prune it otherwise.
func (k *keeper) followWorktrees() func() error {
	lists := sync.OnceValue(func() []string {
		return policy.WorktreeLists(policy.Site{Workspace: k.workspace, Home: k.Home, UID: k.user.UID})
	})
	return func() error {
		p := k.rules()
		var names []string
		err := k.asUser(func() error {
			for _, list := range lists() {
				names = append(names, k.watchWorktrees(list)...)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return k.makeStandIns(slices.DeleteFunc(names, func(name string) bool { return !p.Covered(name) }))
	}
}

// watchWorktrees returns the .git files of the worktrees in one of git's lists.
func (k *keeper) watchWorktrees(list string) (names []string) {
	entries := path.Join(glob.Escape(list), "*")
	k.watchPattern(entries)
	for _, entry := range someMatches(entries) {
		k.watchNames(follow.Entries|follow.Saves, path.Join(entry, "gitdir"))
		if name, _ := policy.WorktreeFile(entry); name != "" {
			k.watchNames(follow.Entries|follow.Saves, name) // git writes this one last
		}
		if name, alive := policy.WorktreeFile(entry); alive {
			names = append(names, name)
		}
	}
	return names
}

// makeStandIns makes an empty file at each name where the view has none, and has it made again if it goes.
func (k *keeper) makeStandIns(names []string) error {
	if len(names) == 0 {
		return nil
	}
	return k.Do(func() error {
		return k.asUser(func() error {
			for _, name := range names {
				k.watchNames(follow.Entries, name)
				f, err := openOrMake(name, false, usual)
				if err != nil {
					k.fault("The worktree " + text.Line(path.Dir(name)) + " is hidden, and git may prune it: " +
						text.Line(err.Error()) + "; keep it with `git worktree lock`.")
					continue
				}
				unix.Close(f.fd)
			}
			return nil
		})
	})
}
