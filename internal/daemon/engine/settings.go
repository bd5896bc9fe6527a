package engine

import (
	"path"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/landlock"
)

// addCopies gives Landlock the copies of settings. Each needs a rule of its own: mounted over the real name, it has
// that name's folders above it.
func (b *planner) addCopies() {
	for i, setting := range b.policy.Settings {
		if i == 0 {
			b.addRoot(path.Dir(setting.Copy), false)
		}
		if !b.policy.Covered(path.Dir(setting.Paths[0])) || len(setting.Paths) > 1 { // or its cache allows it
			b.Domain.Roots = append(b.Domain.Roots, landlock.Root{Path: setting.Copy})
		}
	}
}

// noteSettings is for a real folder that Landlock allows. A setting in there loses its mount when it is saved, and
// only the broker can then refuse the real file.
func (b *planner) noteSettings(folder string) {
	for _, setting := range b.policy.Settings {
		name := setting.Target()
		if glob.Within(name, folder) && b.policy.Covered(name) {
			b.Hidden = true
			b.trapReads("the policy hides the secrets of " + name)
		}
	}
}

// noteWatched is for the files of settings that Landlock allows as they are. Only the broker can take one back.
func (b *planner) noteWatched() {
	for _, setting := range b.policy.Watched {
		if name := setting.Target(); b.roots.Covers(name) {
			b.trapReads("there is no view, and a secret could be saved in " + name)
		}
	}
}
