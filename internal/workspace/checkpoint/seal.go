package checkpoint

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/workspace/change"
)

// These bound the copies of what the sandbox has written, so that its end is never slow. The rest is read from the
// workspace, and copied only if it is undone.
const maxKept, maxKeptInAll = 64 << 20, 1 << 30

// Steps returns what has changed since a checkpoint. It compares the workspace with that only if the sandbox still
// runs, or if its watcher died before the end.
func Steps(r *change.Record) (*change.List, error) {
	if isDamaged(r.Folder) {
		return nil, errors.New("the machine went down before the checkpoint was written out")
	}
	return r.Steps(func() (*change.List, error) {
		start, err := loadManifest(r.Folder)
		if err != nil {
			return nil, err
		}
		return compare(r, start, func() *authors { return readAuthors(r) })
	})
}

// sealer makes the list.
type sealer struct {
	*change.Record
	start, end *manifest
	authors    *authors
	list       *change.List
	kept       int64
	// oldInodes are those of the start, once they are needed.
	oldInodes map[uint64]bool
}

// compare asks for the authors after it has looked, so that they are known for all that it has seen.
func compare(r *change.Record, start *manifest, known func() *authors) (*change.List, error) {
	ended := change.Time(time.Now().UnixNano())
	scanner := newScanner(r, start)
	if err := scanner.scan(r.Roots...); err != nil {
		return nil, err
	}
	s := sealer{Record: r, start: start, end: scanner.found, authors: known()}
	s.list = &change.List{Started: change.Time(r.Created.UnixNano()), Ended: ended, TooDeep: scanner.tooDeep}
	for _, name := range s.candidates() {
		s.add(name)
	}
	dropFolderTimes(s.list)
	blameOtherLinks(s.list)
	s.addOtherLinks()
	s.list.Sort()
	s.noteLeftOut()
	refs, err := s.refFiles()
	if err != nil {
		return nil, err
	}
	if err := r.UseRefs(s.list, refs); err != nil {
		return nil, err
	}
	for _, step := range s.list.Steps {
		if step.IsRef() && s.authors.until == 0 {
			s.authors.blameRef(step)
		}
	}
	return s.list, nil
}

// candidates returns the paths that may differ, sorted.
func (s *sealer) candidates() []string {
	names := map[string]bool{}
	for _, pair := range [][2]*manifest{{s.start, s.end}, {s.end, s.start}} {
		for folder, l := range pair[0].Folders {
			other := pair[1].Folders[folder]
			if other == nil || other.Self != l.Self {
				names[folder] = true
			}
			for i, it := range l.Items {
				if !it.Entry.Untouched(other.findLike(it.Name, i)) {
					names[path.Join(folder, it.Name)] = true
				}
			}
		}
	}
	for name, n := range s.authors.notes {
		if n.Users {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// before is the user's last version that the sandbox has changed.
func (s *sealer) before(name string) change.Entry {
	if n := s.authors.notes[name]; n.Users {
		return n.Version
	}
	return s.start.entry(name)
}

func (s *sealer) add(name string) {
	step := &change.Step{Path: name, Before: s.before(name), After: s.end.entry(name)}
	before, after := &step.Before, &step.After
	wasLeftOut := s.start.entry(name).Kind == change.LeftOut
	if wasLeftOut || after.Kind == change.LeftOut {
		s.list.Stirred = append(s.list.Stirred, name)
		if wasLeftOut || !before.Exists() || before.Kind == change.Folder {
			return
		}
		after.Kind = change.Folder // it has taken the place of a file
	}
	if after.Kind == change.File {
		live, _ := s.Look(name) // if it has gone by now, the user has removed it
		after.Attributes, after.Content.Path = live.Attributes, name
	}
	step.SameContent = before.Kind == change.File && after.Kind == change.File && s.SameContent(*before, *after)
	if step.SameContent && before.Content.Pack != 0 {
		after.Content = before.Content
	}
	relinked := before.Inode != after.Inode && max(before.Links, after.Links) > 1
	// Another folder with the same time must get that back once its entries have been changed.
	replaced := before.Inode != after.Inode && after.Kind == change.Folder
	if step.ChangesNothing() && !relinked && !replaced {
		return
	}
	s.authors.blame(step)
	if step.OnlyFolderTime() && step.By == change.Unknown { // it has no event of its own
		step.By = change.Sandbox
	}
	if after.Exists() && after.Kind != change.Folder {
		step.Stamp = cmp.Or(after.Changed, int64(s.list.Ended))
	}
	if step.By != change.Outside && s.wasMovedIn(step) {
		s.list.MovedIn = append(s.list.MovedIn, name)
		step.By, step.Presumed = change.Outside, false
		if before.Exists() {
			step.By = change.Both
		}
	}
	fits := after.Size <= maxKept && s.kept+after.Size <= maxKeptInAll
	if step.By != change.Outside && !s.Running && fits && after.Content.Path != "" {
		_ = s.Keep(after) // on a full disk too, it is then read from the workspace
		s.kept += after.Size
	}
	s.list.Steps = append(s.list.Steps, step)
}

// wasMovedIn reports whether a file is older than the checkpoint, and yet not in it. It is then the user's only copy.
func (s *sealer) wasMovedIn(step *change.Step) bool {
	if step.After.Kind != change.File || step.After.Inode == step.Before.Inode || step.After.Links > 1 {
		return false
	}
	if born := s.Born(step.Path); born == 0 || born >= s.list.Started {
		return false
	}
	if s.oldInodes == nil {
		s.oldInodes = map[uint64]bool{}
		s.start.each(func(_ string, it *item) { s.oldInodes[it.Entry.Inode] = true })
	}
	return !s.oldInodes[step.After.Inode]
}

// dropFolderTimes keeps a folder's old time only if nobody else has worked in it. Tools take that for a sign that the
// entries are the old ones.
func dropFolderTimes(list *change.List) {
	shared := map[string]bool{}
	for _, step := range list.Steps {
		if step.By&change.Outside != 0 && !step.OnlyFolderTime() {
			shared[path.Dir(step.Path)] = true
		}
	}
	for _, name := range list.Stirred {
		shared[path.Dir(name)] = true
	}
	list.Steps = slices.DeleteFunc(list.Steps, func(step *change.Step) bool {
		return step.OnlyFolderTime() && shared[step.Path]
	})
}

// blameOtherLinks finds who gave a file a new time through another of its names, which alone had an event.
func blameOtherLinks(list *change.List) {
	by := map[uint64]change.Author{}
	for _, step := range list.Steps {
		if step.Before.Links > 1 {
			by[step.Before.Inode] |= step.By
		}
	}
	for _, step := range list.Steps {
		if step.By == change.Unknown && step.OnlyTouches() {
			step.By = by[step.Before.Inode]
		}
	}
}

// addOtherLinks adds the names that a changed file shares its inode with, on either side.
func (s *sealer) addOtherLinks() {
	inodes, listed := map[uint64]bool{}, map[string]bool{}
	for _, step := range s.list.Steps {
		listed[step.Path] = true
		for _, e := range []change.Entry{step.Before, step.After} {
			if e.Links > 1 {
				inodes[e.Inode] = true
			}
		}
	}
	if len(inodes) == 0 {
		return
	}
	s.end.each(func(folder string, it *item) {
		if !inodes[it.Entry.Inode] || listed[path.Join(folder, it.Name)] {
			return
		}
		step := &change.Step{Path: path.Join(folder, it.Name), After: it.Entry, Beside: true, SameContent: true}
		step.Before = s.start.entry(step.Path)
		step.After.Content, step.After.Attributes = step.Before.Content, step.Before.Attributes
		s.list.Steps = append(s.list.Steps, step)
	})
}

func (s *sealer) noteLeftOut() {
	s.end.each(func(folder string, it *item) {
		if it.Entry.Kind == change.LeftOut {
			s.list.LeftOut = append(s.list.LeftOut, path.Join(folder, it.Name))
		}
	})
	for folder := range s.start.Tracked {
		if s.start.Tracked[path.Dir(folder)] == nil {
			s.list.LeftOut = append(s.list.LeftOut, folder)
		}
	}
	slices.Sort(s.list.LeftOut)
	s.list.Stirred = slices.DeleteFunc(s.list.Stirred, func(name string) bool {
		was, is := s.start.entry(name), s.end.entry(name)
		return s.authors.notes[name].By == change.Outside || was.SameFile(is)
	})
	for _, folder := range s.list.Stirred {
		if s.start.entry(folder).Kind == change.LeftOut && s.end.entry(folder).Kind != change.LeftOut {
			s.list.Lost = append(s.list.Lost, folder)
		}
	}
}

// refFiles returns those of each repository in which anything has changed, as they were before.
func (s *sealer) refFiles() (map[string]change.RefFiles, error) {
	all := map[string]change.RefFiles{}
	for folder, l := range s.start.Folders {
		hasHead := l.find("HEAD").Kind == change.File
		isGitDir := s.start.Folders[folder+"/objects"] != nil || l.find("commondir").Exists()
		if hasHead && isGitDir && s.InGit(folder) && len(s.list.From(change.CommonDir(folder)+"/")) > 0 {
			all[folder] = change.RefFiles{}
		}
	}
	if len(all) == 0 {
		return all, nil
	}
	var names []string
	for folder, l := range s.start.Folders {
		if all[folder] == nil && !strings.Contains(folder+"/", "/refs/") {
			continue
		}
		for _, it := range l.Items {
			names = append(names, path.Join(folder, it.Name))
		}
	}
	for name, n := range s.authors.notes {
		if n.Users {
			names = append(names, name)
		}
	}
	for _, name := range names {
		for gitDir := path.Dir(name); gitDir != "/"; gitDir = path.Dir(gitDir) {
			if all[gitDir] == nil || !change.HoldsRefs(name[len(gitDir)+1:]) {
				continue
			}
			content, err := s.Text(s.before(name), change.MaxRefFile)
			if err != nil {
				return nil, err
			}
			all[gitDir][name[len(gitDir)+1:]] = content
		}
	}
	return all, nil
}

// LostObjects returns, by path, those of git's objects that a checkpoint has and the git folder lacks. The user's own
// `git gc` may have pruned what the sandbox had left unreachable.
func LostObjects(r *change.Record, gitDir string) (map[string]change.Entry, error) {
	start, err := loadManifest(r.Folder)
	if err != nil {
		return nil, err
	}
	lost := map[string]change.Entry{}
	start.each(func(folder string, it *item) {
		if path.Dir(folder) != gitDir+"/objects" || path.Base(folder) == "info" || it.Name == "multi-pack-index" {
			return
		}
		if now, _ := r.Look(path.Join(folder, it.Name)); !now.Exists() {
			lost[path.Join(folder, it.Name)] = it.Entry
		}
	})
	return lost, nil
}
