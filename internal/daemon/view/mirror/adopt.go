package mirror

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
)

// start opens what the set works with, and takes over the mirrors that an earlier daemon made. It dismantles those
// that were not complete, or are out of place.
func (s *Set) start() error {
	var found []*mirror
	err := s.Inside(func() (err error) {
		if s.tmpfs, err = openOwn(s.Dir); err != nil {
			return err
		}
		for n := range Spares {
			m := &mirror{dir: s.Dir, spare: n}
			m.folder, err = os.Readlink(m.ownPath("folder"))
			if err == nil {
				m.actual, _ = os.OpenFile(m.secondPath(), pathOnly, 0)
				found = append(found, m)
			}
		}
		s.root, err = openOwn("/")
		return err
	})
	if err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b *mirror) int { return cmp.Compare(len(a.folder), len(b.folder)) })
	for _, m := range found {
		i := slices.IndexFunc(s.groups, func(g group) bool { return glob.Within(m.folder, g.folder()) })
		if i < 0 {
			s.groups = append(s.groups, group{m})
		} else {
			s.groups[i] = append(s.groups[i], m)
		}
	}
	for _, g := range slices.Clone(s.groups) {
		if s.takeOver(g) {
			continue
		}
		if err := s.dismantle(g); err != nil {
			return err
		}
	}
	return nil
}

// takeOver reports whether a group can go on as it is.
func (s *Set) takeOver(g group) (whole bool) {
	g[0].shown = s.find(g[0])
	if g[0].shown == nil || !s.leadsTo(g.folder(), g[0].shown) {
		return false
	}
	if len(g) == 1 {
		return true
	}
	// No path leads to an inner mirror while the outer ones are in place.
	s.undisturbed(g.folder(), func() {
		err := s.lift(g)
		places := make([]*os.File, len(g))
		defer closeAll(places)
		for i, m := range g {
			if err == nil {
				places[i], err = s.open(m.folder)
			}
		}
		whole = err == nil && s.lower(g, places) == nil
	})
	return whole
}

// find returns the mount of a mirror's spare, wherever its folder has been moved, or nil.
func (s *Set) find(m *mirror) *os.File {
	var mounts []proc.Mount
	_ = s.Inside(func() (err error) { // then none is found
		mounts, err = proc.ThreadMounts()
		return err
	})
	name := "spares/" + strconv.Itoa(m.spare)
	spare, err := statOf(s.tmpfs, name)
	for _, mount := range mounts {
		if err != nil || !strings.HasSuffix(mount.Root, "/"+name) {
			continue
		}
		found, err := s.open(mount.Point)
		if err != nil {
			continue
		}
		if stat, err := statOf(found, ""); err == nil && idOf(&stat) == idOf(&spare) {
			return found
		}
		found.Close()
	}
	return nil
}
