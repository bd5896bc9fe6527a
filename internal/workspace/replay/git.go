package replay

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/git/scratch"
	"github.com/agentd/agentd/internal/text/settings"
	"github.com/agentd/agentd/internal/workspace/change"
	"github.com/agentd/agentd/internal/workspace/checkpoint"
)

// repository is a git folder that is there now. Both sides' git rewrite its files all the time, mostly without
// changing what they mean, so these are compared by what they mean.
type repository struct {
	*plan
	dir string
	// lasts says that it is there both before and after the steps.
	lasts   bool
	scratch *scratch.Repository

	// refFiles and refs are as they are now, once they are needed. newRefs has the values that are to be written.
	refFiles      change.RefFiles
	refs, newRefs change.Refs
	used          *bool
	// ownLogs has the reflogs that do not get the draft's lines, with the line that they get instead.
	ownLogs map[string]string
	// mergedStashes says that the ref of the stash follows from its log.
	mergedStashes bool
}

// notes are the files in which git only jots down its last command. Whoever ran one last may keep them.
var notes = strings.Fields("AUTO_MERGE COMMIT_EDITMSG FETCH_HEAD MERGE_RR ORIG_HEAD gc.log gitk.cache info/refs")

func (p *plan) repositoryAt(dir string) *repository {
	repo, known := p.repositories[dir]
	if !known {
		hasStore := p.now(dir+"/objects").Kind == change.Folder || p.now(dir+"/commondir").Kind == change.File
		if hasStore && p.now(dir+"/HEAD").Kind == change.File {
			repo = &repository{plan: p, dir: dir, lasts: p.list.Lasts(dir), newRefs: change.Refs{}}
			repo.ownLogs = map[string]string{}
		}
		p.repositories[dir] = repo
	}
	return repo
}

// repositoryOf returns the innermost one that a path lies in, or nil.
func (p *plan) repositoryOf(name string) *repository {
	for dir := path.Dir(name); p.Covers(dir) && p.InGit(dir); dir = path.Dir(dir) {
		if repo := p.repositoryAt(dir); repo != nil {
			return repo
		}
	}
	return nil
}

func (p *plan) knownRepositories() (known []*repository) {
	for _, dir := range slices.Sorted(maps.Keys(p.repositories)) {
		if repo := p.repositories[dir]; repo != nil {
			known = append(known, repo)
		}
	}
	return known
}

// git returns nil if the planning has failed.
func (r *repository) git() *scratch.Repository {
	if r.scratch == nil {
		var err error
		r.scratch, err = r.Git(r.dir)
		r.fail(err)
	}
	return r.scratch
}

// finishRepositories comes once all steps are planned.
func (p *plan) finishRepositories() {
	for _, repo := range p.knownRepositories() {
		repo.checkBranches()
	}
	for _, repo := range p.knownRepositories() {
		repo.checkSwitch()
	}
	for _, repo := range p.knownRepositories() {
		repo.checkIdle()
		if p.Kind == api.Draft && repo.dir == p.GitDir {
			repo.noteOtherBranch()
		}
		if p.Kind == api.Draft && len(repo.newRefs) > 0 {
			repo.checkConnected()
		}
		repo.planOwnLogs()
		repo.planRefFiles()
		repo.common().restoreLostObjects()
	}
}

// planGit reports whether it has dealt with a step.
func (p *plan) planGit(s *change.Step) bool {
	if s.IsRef() {
		gitDir, name := p.list.RefOf(s)
		if repo := p.repositoryAt(gitDir); repo != nil {
			repo.planRef(s, name)
		} else {
			p.conflict(s.Path, "its repository has been removed outside")
		}
		return true
	}
	repo := p.repositoryOf(s.Path)
	return repo != nil && repo.planFile(s, s.Path[len(repo.dir)+1:])
}

func (r *repository) planFile(s *change.Step, name string) (handled bool) {
	now := r.now(s.Path)
	_, to := r.ends(s)
	isLog := strings.HasPrefix(name, "logs/")
	switch {
	case r.lasts && name == stashLog && r.planStashes(s, now):
	case r.lasts && isObject(name):
		r.planObject(s, now)
	case change.IsLock(name) && (to.Exists() || r.Kind == api.Draft): // a git was cut short, and the next would stop
	case s.OnlyTouches(), r.Same(now, *to), to.Kind == change.Folder:
		return false
	case r.objection(s, now) == "":
		r.planStep(s)
		if m := r.moves[s.Path]; m != nil && name == "index" && r.lasts {
			m.stage = refs
		}
	case name == "index":
		r.planIndex(s, now)
	case isLog && r.Kind == api.Draft && to.Kind == change.File:
		r.planLog(s, now)
	case (isLog || slices.Contains(notes, name)) && r.lasts: // it stays as the other side has left it
	case slices.Contains(notes, name):
		r.add(s, *to)
	default:
		return name == "config" && r.Kind == api.Draft && r.planSettings(s, now)
	}
	return true
}

func isObject(name string) bool {
	inStore := strings.HasPrefix(name, "objects/") || strings.HasPrefix(name, "lfs/objects/")
	return inStore && name != "objects/info/alternates"
}

// planObject only ever adds, since the other side's commits may need any object. But an undo repairs what the sandbox
// has spoilt, and takes its objects away if nobody else has used the repository.
func (r *repository) planObject(s *change.Step, now change.Entry) {
	_, to := r.ends(s)
	switch {
	case !now.Exists() && to.Exists():
		r.add(s, *to).stage = first
	case r.Direction == change.Forward: // a draft replaces and removes none
	case s.OnlyTouches() || r.Same(now, *to) || r.objection(s, now) != "":
	case to.Exists():
		r.add(s, *to).stage = first
	case !r.isUsed():
		r.add(s, *to).stage = oldObjects
	}
}

// restoreLostObjects is for an undo after the user's own `git gc`, which may have pruned what the sandbox had left
// unreachable.
func (r *repository) restoreLostObjects() {
	isMoved := func(s *change.Step) bool { return r.taken[s] && !s.OnlyTouches() }
	if r.Direction != change.Back || !r.lasts || !slices.ContainsFunc(r.list.From(r.dir+"/"), isMoved) || !r.isUsed() {
		return
	}
	lost, err := checkpoint.LostObjects(r.Record, r.dir)
	r.fail(err)
	for name, e := range lost {
		if r.moves[name] == nil {
			r.addAt(name, e, first)
		}
	}
}

// isUsed reports whether anyone but the sandbox may have changed the repository since the start.
func (r *repository) isUsed() bool {
	if r.used == nil {
		isOthers := func(s *change.Step) bool { return s.By != change.Sandbox && !s.Beside }
		r.used = new(r.HasDrafts || slices.ContainsFunc(r.list.From(r.dir+"/"), isOthers) || r.changedSinceEnd(r.dir))
	}
	return *r.used
}

// changedSinceEnd looks only at folders, since git writes each file anew.
func (r *repository) changedSinceEnd(folder string) bool {
	dir, err := r.OpenToList(folder)
	if err != nil {
		return true
	}
	defer dir.Close()
	e, err := r.Glance(int(dir.Fd()), "", folder)
	if err != nil || r.list.Ended.Precedes(e.Changed) || len(folder) > change.MaxPath {
		return true
	}
	entries, err := dir.ReadDir(-1)
	return err != nil || slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return entry.IsDir() && entry.Name() != "objects" && r.changedSinceEnd(path.Join(folder, entry.Name()))
	})
}

// planLog adds the draft's lines to a reflog that has grown outside too.
func (r *repository) planLog(s *change.Step, now change.Entry) {
	ours, err := r.Text(now, change.MaxRefFile)
	r.fail(err)
	theirs, err := r.Text(s.After, change.MaxRefFile)
	r.fail(err)
	before, _ := r.Text(s.Before, change.MaxRefFile) // without it, a line that has expired outside comes back
	known := map[string]bool{}
	for line := range strings.Lines(ours + before) {
		known[line] = true
	}
	var added strings.Builder
	for line := range strings.Lines(theirs) {
		if !known[line] {
			added.WriteString(line)
		}
	}
	if added.Len() > 0 {
		r.add(s, change.TextFile(ours+added.String(), s.After.Mode))
	}
}

// planSettings reports whether the two sides can be merged. They can if each has only added at the end, as git does
// for a branch or a remote.
func (r *repository) planSettings(s *change.Step, now change.Entry) bool {
	var texts [3]string
	for i, e := range []change.Entry{s.Before, now, s.After} {
		text, err := r.Text(e, settings.MaxSize)
		if err != nil || e.Kind != change.File {
			return false
		}
		texts[i] = text
	}
	ours, oursAdds := strings.CutPrefix(texts[1], texts[0])
	theirs, theirsAdds := strings.CutPrefix(texts[2], texts[0])
	switch {
	case s.By != change.Sandbox || !theirsAdds:
		return false
	case strings.Contains(texts[1], theirs):
	case oursAdds && strings.HasPrefix(theirs, ours): // the sandbox has seen ours
		r.add(s, s.After)
	case strings.HasPrefix(theirs, "[") && strings.HasSuffix(texts[1], "\n"):
		r.add(s, change.TextFile(texts[1]+theirs, now.Mode))
	default:
		return false
	}
	return true
}

// keepRepositoriesWhole leaves all of one that has a conflict.
func (p *plan) keepRepositoriesWhole() {
	kept := map[string]bool{}
	for _, problem := range p.Kept {
		if p.InGit(problem.Path) {
			kept[p.GitFolderOf(problem.Path)] = true
		}
	}
	if len(kept) == 0 {
		return
	}
	p.Notes = slices.DeleteFunc(p.Notes, func(note string) bool { return p.gitNotes[note] })
	isKept := func(name string) bool { return p.InGit(name) && kept[p.GitFolderOf(name)] }
	maps.DeleteFunc(p.moves, func(name string, _ *move) bool { return isKept(name) })
	maps.DeleteFunc(p.taken, func(s *change.Step, _ bool) bool { return isKept(s.Path) })
}
