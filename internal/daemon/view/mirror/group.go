package mirror

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/agentd/agentd/internal/match/glob"
)

// group is the mirrors of one granted folder, outermost first. There are several if the workspace lies deep in it:
// a process that was there before the grant stays beneath the spare, and ".." leads it through the real folders
// between. So each of those gets a mirror too.
type group []*mirror

func (g group) folder() string { return g[0].folder }

// foldersFor lists the folders of a group.
func foldersFor(folder, workspace string) []string {
	var between []string
	for dir := path.Dir(workspace); dir != folder && glob.Within(dir, folder); dir = path.Dir(dir) {
		between = append(between, dir)
	}
	slices.Reverse(between)
	return append([]string{folder}, between...)
}

// errNoFolder is for a path that leads to no folder, or through a symlink.
var errNoFolder = errors.New("there is no such folder")

// build mirrors a folder. The sandbox sees nothing of that before it is complete.
func (s *Set) build(folder string) (err error) {
	var g group
	var places []*os.File
	defer func() {
		if err != nil && len(g) > 0 {
			err = s.giveUp(g, places[0], err)
		}
		closeAll(places)
	}()
	names := foldersFor(folder, s.Workspace)
	for _, name := range names {
		place, err := s.open(name)
		if err != nil {
			break
		}
		places = append(places, place)
	}
	free := s.freeSpares()
	switch {
	case len(places) == 0:
		return errNoFolder
	case glob.Within(s.Dir, folder), glob.Within("/dev/pts", folder), folder == "/":
		return errors.New("it holds a part of the sandbox itself")
	case len(free) < len(places):
		return fmt.Errorf("at most %d folders can be added to a running sandbox, counting those between one of them "+
			"and the workspace", Spares)
	}
	if err := s.announce(); err != nil { // after a crash the broker may still know an earlier mirror by this name
		return err
	}
	for i := range places {
		g = append(g, &mirror{dir: s.Dir, spare: free[i], folder: names[i]})
	}
	s.lastSpare = free[len(places)-1]
	s.groups = append(s.groups, g)
	for i, m := range g {
		if err := s.Inside(func() error { return m.stage(places[i]) }); err != nil {
			return err
		}
		if err := s.refresh(m); err != nil {
			return err
		}
	}
	if err := s.announce(); err != nil {
		return err
	}
	// A call that the broker began before it knew of the mirror would make its file in the spare, and so lose it.
	s.Still(func() { err = s.lower(g, places) })
	return err
}

// giveUp dismantles a group that could not be built. If its folder was replaced meanwhile, the next one gets its turn.
func (s *Set) giveUp(g group, folder *os.File, cause error) error {
	err := s.dismantle(g)
	if err == nil && !s.leadsTo(g.folder(), folder) {
		return errNoFolder
	}
	return errors.Join(cause, err)
}

// freeSpares begins with those that have been free for longest, since a process may still be in one.
func (s *Set) freeSpares() (free []int) {
	for i := range Spares {
		n := (s.lastSpare + 1 + i) % Spares
		if !slices.ContainsFunc(slices.Concat(s.groups...), func(m *mirror) bool { return m.spare == n }) {
			free = append(free, n)
		}
	}
	return free
}

// lower moves a group's spares over their folders. The outermost comes last, so if that is in place, all are.
func (s *Set) lower(g group, places []*os.File) error {
	return s.Inside(func() error {
		for i, m := range slices.Backward(g) {
			if err := move(m.shown, places[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

// lift moves a group's spares off their folders. One whose folder was removed has lost its mount already.
func (s *Set) lift(g group) (err error) {
	for _, m := range g {
		if m.shown == nil {
			m.shown = s.find(m)
		}
		if m.shown == nil {
			err = os.ErrNotExist
			continue
		}
		err = errors.Join(err, s.Inside(m.lift))
	}
	return err
}

// dismantle takes a group away.
func (s *Set) dismantle(g group) (err error) {
	s.undisturbed(g.folder(), func() {
		_ = s.lift(g) // erase does without it
		for _, m := range g {
			s.putBackUsed(m)
		}
	})
	for _, m := range g {
		err = errors.Join(err, s.erase(m))
	}
	if err != nil {
		return err
	}
	s.groups = slices.DeleteFunc(s.groups, func(other group) bool { return other[0] == g[0] })
	return s.announce()
}

// announce tells the broker of the mirrors. It opens a new one's folder and stage, so the spare must still be there.
func (s *Set) announce() error {
	stages := map[string]string{}
	for _, m := range slices.Concat(s.groups...) {
		stages[m.folder] = m.stagePath()
	}
	return s.Announce(stages)
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
