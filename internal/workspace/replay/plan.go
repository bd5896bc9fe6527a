package replay

import (
	"maps"
	"path"
	"slices"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/workspace/change"
)

// move is one change to the workspace.
type move struct {
	path    string
	now, to change.Entry
	// step is nil for a move that is made up, such as to the file of a ref.
	step  *change.Step
	stage stage
	// forced says that it replaces something of the user's. linkTo is the name that it is to be a hard link of.
	forced bool
	linkTo string
}

// stage orders the moves, so that git never finds a ref or an index without their objects, nor the packed value of a
// ref whose file has gone.
type stage int

const (
	first stage = iota
	files
	refs
	oldObjects
	stages
)

type plan struct {
	*change.Record
	Options
	Outcome
	list *change.List
	// resumed says that an earlier command was cut short.
	resumed bool
	// freshTimes says that a file which is put back gets the present time.
	freshTimes bool
	judge      *judge // or nil

	// steps are the chosen ones, and taken those of them that will have been dealt with.
	steps []*change.Step
	taken map[*change.Step]bool
	moves map[string]*move
	// found has what the paths held when they were first looked at.
	found        map[string]change.Entry
	refused      map[string]bool
	repositories map[string]*repository
	// gitNotes are those of the notes that say what is done to a repository.
	gitNotes map[string]bool
	failed   error
}

func newPlan(r *change.Record, list *change.List, direction change.Direction, o Options) *plan {
	return &plan{
		Record: r, Options: o, Outcome: Outcome{Direction: direction}, list: list, resumed: list.Underway != 0,
		taken: map[*change.Step]bool{}, moves: map[string]*move{}, found: map[string]change.Entry{},
		refused: map[string]bool{}, repositories: map[string]*repository{}, gitNotes: map[string]bool{},
	}
}

func (p *plan) close() {
	for _, repo := range p.repositories {
		if repo != nil && repo.scratch != nil {
			repo.scratch.Remove()
		}
	}
}

// fail keeps the first error, with which the planning ends.
func (p *plan) fail(err error) {
	if p.failed == nil {
		p.failed = err
	}
}

// now returns what a path holds before the moves, and then what it will hold after.
func (p *plan) now(name string) change.Entry {
	e, known := p.found[name]
	if !known {
		var err error
		e, err = p.Look(name)
		p.fail(err)
		p.found[name] = e
	}
	return e
}

func (p *plan) then(name string) change.Entry {
	if m := p.moves[name]; m != nil {
		return m.to
	}
	return p.now(name)
}

func (p *plan) ends(s *change.Step) (from, to *change.Entry) {
	if p.Direction == change.Back {
		return &s.After, &s.Before
	}
	return &s.Before, &s.After
}

// make finds the moves, and the conflicts.
func (p *plan) make() error {
	for i, s := range p.steps {
		p.Progress("checking", i, len(p.steps))
		p.taken[s] = true
		if !p.planGit(s) {
			p.planStep(s)
		}
		if p.failed != nil {
			return p.failed
		}
	}
	p.finishRepositories()
	// A move that is dropped can leave a folder full or missing, or change what a name means to git.
	for left := -1; left != len(p.moves); {
		left = len(p.moves)
		p.keepFullFolders()
		p.checkParents()
		p.keepRepositoriesWhole()
		if p.judge != nil {
			p.judge.judgeAll()
		}
	}
	p.planLinks()
	p.count()
	return p.failed
}

func (p *plan) add(s *change.Step, to change.Entry) *move {
	m := p.addAt(s.Path, to, files)
	m.step = s
	return m
}

func (p *plan) addAt(name string, to change.Entry, stage stage) *move {
	p.moves[name] = &move{path: name, now: p.now(name), to: to, stage: stage}
	return p.moves[name]
}

func (p *plan) sortedMoves() []*move {
	var moves []*move
	for _, name := range slices.Sorted(maps.Keys(p.moves)) {
		moves = append(moves, p.moves[name])
	}
	return moves
}

// conflict leaves a path as it is.
func (p *plan) conflict(name, why string) {
	p.drop(name)
	p.Kept = append(p.Kept, Problem{name, why})
}

func (p *plan) drop(name string) {
	delete(p.moves, name)
	delete(p.taken, p.list.Find(name))
}

// The reasons for a conflict.
const (
	bothChanged  = "it was changed outside too, while the sandbox ran"
	savedFirst   = "you saved it, and the sandbox then changed it; either flag gives you your version back"
	movedIn      = "the sandbox moved a file here that the checkpoint has no copy of; move that away first"
	whoChanged   = "it is not known whether the sandbox made its last change"
	laterChanged = "it has been changed outside since"
	laterRemoved = "it has been removed outside since"
	laterMade    = "something of that name has been made outside since"
)

// objection says why a step cannot simply be taken, or returns "".
func (p *plan) objection(s *change.Step, now change.Entry) string {
	from, to := p.ends(s)
	isFolderOrNothing := func(e *change.Entry) bool { return e.Kind == change.Folder || !e.Exists() }
	onlyFolders := isFolderOrNothing(from) && isFolderOrNothing(to)
	switch {
	case p.resumed && !now.Exists() && from.Exists() && (from.Kind == change.Folder) != (to.Kind == change.Folder):
		return "" // the old one has gone, and the new one has not come yet
	case !now.Exists() && from.Kind == change.Folder && to.Kind != change.Folder:
		return ""
	case s.SavedFirst && s.By == change.Both && p.Same(now, *from) && p.KeepMine:
		return "" // what is there now is not theirs
	case s.SavedFirst && s.By == change.Both && p.Same(now, *from) && !onlyFolders:
		return savedFirst
	case s.By == change.Both && slices.Contains(p.list.MovedIn, s.Path):
		if !now.Exists() {
			return ""
		}
		return movedIn
	case s.By == change.Both && !onlyFolders:
		return bothChanged
	case s.By == change.Unknown && !onlyFolders:
		return whoChanged
	case p.Same(now, *from), now.Kind == change.Folder && from.Kind == change.Folder:
		return ""
	case !now.Exists():
		return laterRemoved
	case !from.Exists():
		return laterMade
	}
	return laterChanged
}

func (p *plan) planStep(s *change.Step) {
	now := p.now(s.Path)
	_, to := p.ends(s)
	switch {
	case now.Kind == change.Folder && to.Kind == change.Folder:
		p.planFolder(s, now)
	case s.OnlyTouches():
		if !now.SameTimeAndOwner(*to) && p.objection(s, now) == "" {
			p.add(s, *to)
		}
	case !p.Same(now, *to):
		p.planReplacement(s, now)
	}
}

func (p *plan) planReplacement(s *change.Step, now change.Entry) {
	_, to := p.ends(s)
	why := p.objection(s, now)
	if why != "" && !p.Force {
		p.conflict(s.Path, why)
		return
	}
	if source := to.Content.Path; source != "" && p.Kind == api.Checkpoint && !to.SameFile(p.now(source)) {
		p.conflict(s.Path, "the checkpoint has no copy of it, since it could not be read")
		return
	}
	m := p.add(s, *to)
	m.forced = why != ""
	if p.freshTimes && now.Kind == change.File && to.Kind == change.File && !p.InGit(s.Path) {
		m.to.Modified = 0
	}
}

// planFolder is for one that is there and stays. Its mode and its time are the user's if they have changed those.
func (p *plan) planFolder(s *change.Step, now change.Entry) {
	from, to := p.ends(s)
	wanted := *to
	if !p.resumed && now.Modified != from.Modified {
		wanted.Modified = 0
	}
	switch {
	case p.Same(now, *to), p.Same(now, *from) && s.By != change.Both:
	case s.OnlyTouches(), from.Kind != change.Folder && !p.resumed: // both have made it
		wanted.Mode, wanted.Attributes = now.Mode, now.Attributes
	case !p.Force && from.Kind == change.Folder:
		p.conflict(s.Path, "its mode or its attributes may have been changed outside too")
		return
	}
	p.add(s, wanted)
}

// keepFullFolders leaves a folder that holds something of the user's. The innermost come first.
func (p *plan) keepFullFolders() {
	for _, m := range slices.Backward(p.sortedMoves()) {
		if m.now.Kind != change.Folder || m.to.Kind == change.Folder {
			continue
		}
		names, err := p.Names(m.path)
		p.fail(err)
		stays := slices.IndexFunc(names, func(name string) bool { return p.then(path.Join(m.path, name)).Exists() })
		switch {
		case stays < 0:
		case m.to.Exists() || path.Base(m.path) == ".git":
			p.conflict(m.path, "it is to go, but holds "+names[stays]+", which is yours or ignored; move that away")
		default:
			delete(p.moves, m.path)
		}
	}
}

// checkParents makes the folders that git has pruned. Any other that is missing, the user has removed.
func (p *plan) checkParents() {
	for _, m := range p.sortedMoves() {
		parent := path.Dir(m.path)
		switch {
		case !m.to.Exists() || p.then(parent).Kind == change.Folder:
		case p.refused[parent]:
			p.refuse(m.path, "")
		case (p.Force || p.repositoryOf(m.path) != nil) && p.planParents(parent, m.stage):
		default:
			p.conflict(m.path, "its folder has been removed or replaced outside")
		}
	}
}

func (p *plan) planParents(folder string, stage stage) bool {
	switch e := p.then(folder); {
	case e.Exists() || !p.Covers(folder):
		return e.Kind == change.Folder
	case !p.planParents(path.Dir(folder), stage):
		return false
	}
	p.addAt(folder, change.Entry{Kind: change.Folder, Mode: p.then(path.Dir(folder)).Mode}, min(stage, files))
	return true
}

// refuse leaves a path out because of the policy. Without a reason, it lies in a folder that has been named already.
func (p *plan) refuse(name, why string) {
	p.drop(name)
	p.refused[name] = true
	if why != "" {
		p.Refused = append(p.Refused, Problem{name, why})
	}
}

// planLinks has the names of one file share it again.
func (p *plan) planLinks() {
	type identity struct {
		inode          uint64
		size, modified int64
	}
	groups := map[identity][]*change.Step{}
	for _, s := range p.list.Steps {
		if _, to := p.ends(s); to.Links > 1 && (p.taken[s] || s.Beside) {
			id := identity{to.Inode, to.Size, to.Modified}
			groups[id] = append(groups[id], s)
		}
	}
	for _, group := range groups {
		p.link(group)
	}
}

// link prefers a file that is in place already.
func (p *plan) link(group []*change.Step) {
	_, to := p.ends(group[0])
	var inPlace, moving []*change.Step
	for _, s := range group {
		switch m := p.moves[s.Path]; {
		case m == nil && p.Same(p.now(s.Path), *to):
			inPlace = append(inPlace, s)
		case m != nil && m.to.Inode == to.Inode && m.stage == files:
			moving = append(moving, s)
		}
	}
	all := slices.Concat(inPlace, moving)
	for i, s := range all {
		first := all[0].Path
		if i > 0 && i < len(inPlace) && !s.Beside && p.now(s.Path).Inode != p.now(first).Inode {
			p.add(s, *to)
		}
		if m := p.moves[s.Path]; i > 0 && m != nil {
			m.linkTo = first
		}
	}
}

func (p *plan) count() {
	for _, m := range p.sortedMoves() {
		switch {
		case m.now.Kind == change.Folder && m.to.Kind == change.Folder, m.step != nil && m.step.OnlyTouches():
		case p.InGit(m.path):
			p.Repositories = append(p.Repositories, p.GitFolderOf(m.path))
		case m.to.Kind != change.Folder && (m.now.Kind != change.Folder || m.to.Exists()):
			p.Files++
		}
	}
	slices.Sort(p.Repositories)
	p.Repositories = slices.Compact(p.Repositories)
}
