package replay

import (
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/git/ignore"
	"github.com/agentd/agentd/internal/workspace/change"
)

// maxLooks bounds the search of the ignored folders.
const maxLooks = 500_000

// lookAtLeftOut says which ignored folders changed while the sandbox ran. If any has changed since its start, it may
// hold what was built from the sandbox's files. A file that got its old time back would not be built again.
func (p *plan) lookAtLeftOut() {
	s := leftOutSearch{plan: p}
	stirred := slices.Clone(p.list.Stirred)
	for _, folder := range slices.Concat(p.list.LeftOut, p.newlyIgnored()) {
		if !slices.Contains(stirred, folder) && s.changedInSession(folder) {
			stirred = append(stirred, folder)
		}
	}
	p.freshTimes = s.changedSince || len(stirred) > 0 || s.looks > maxLooks
	staying := slices.DeleteFunc(slices.Clone(p.list.MovedIn), func(name string) bool {
		return p.list.Find(name).IsSandboxes() // it has replaced a file, which is a conflict
	})
	if len(staying) > 0 && p.Direction == change.Back {
		p.Notes = append(p.Notes, "these stay, since the sandbox moved them here from where the checkpoint has "+
			"no copy, such as an ignored folder: "+strings.Join(p.ShownList(staying), ", "))
	}
	if len(p.list.Lost) > 0 && p.Direction == change.Back {
		p.Notes = append(p.Notes, "a checkpoint leaves out ignored folders, so these that were removed cannot be put "+
			"back: "+strings.Join(p.ShownList(p.list.Lost), ", "))
	}
	stirred = slices.DeleteFunc(stirred, func(folder string) bool {
		return !isChosen(folder, p.Paths) || slices.Contains(p.list.Lost, folder)
	})
	if len(stirred) > 0 && p.Direction == change.Back {
		slices.Sort(stirred)
		p.Notes = append(p.Notes, "a checkpoint leaves out ignored folders, so what changed in these while the "+
			"sandbox ran stays as it is: "+strings.Join(p.ShownList(stirred), ", "))
	}
}

// newlyIgnored returns the ignored folders at the top that have been made since the end.
func (p *plan) newlyIgnored() (folders []string) {
	rules := p.IgnoredAt(p.Workspace, map[string]*ignore.Rules{})
	names, _ := p.Names(p.Workspace) // the plan fails if that cannot be read
	for _, name := range names {
		folder := path.Join(p.Workspace, name)
		if name != ".git" && rules.Ignores(folder) && p.BornSince(folder, p.list.Ended) {
			folders = append(folders, folder)
		}
	}
	return folders
}

type leftOutSearch struct {
	*plan
	looks        int
	changedSince bool
}

func (s *leftOutSearch) changedInSession(folder string) bool {
	dir, err := new(change.Disk).OpenToList(folder) // which unlocks nothing
	if err != nil || len(folder) > change.MaxPath {
		return false
	}
	var folders []string
	names, _ := dir.Readdirnames(-1) // what cannot be read is passed over
	for _, name := range append(names, "") {
		s.looks++
		e, _ := s.Glance(int(dir.Fd()), name, folder)
		if s.list.Started.Precedes(e.Changed) {
			s.changedSince = true
			if !s.list.Ended.Precedes(e.Changed) {
				dir.Close()
				return true
			}
		}
		if e.Kind == change.Folder && name != "" && s.looks <= maxLooks {
			folders = append(folders, path.Join(folder, name))
		}
	}
	dir.Close()
	return slices.ContainsFunc(folders, s.changedInSession)
}
