package mirror

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// refresh brings a mirror up to date. It goes on past an entry that fails, which is then left out.
func (s *Set) refresh(m *mirror) error {
	began := unix.NsecToTimespec(time.Now().UnixNano())
	look := &survey{Rules: s.rules, folder: m.folder, second: m.secondPath(), watch: s.watch}
	actual, shown := m.actual, m.shown
	look.root = s.root
	look.tmpfs, _ = statOf(s.tmpfs, "") // without it, no copy of a setting shows
	look.listed = map[string][]string{}
	listLevels(shown, ".", look.listed)
	_, err := asUser(s, []*os.File{actual, shown, s.root}, func() (struct{}, error) {
		look.compare(".", actual, shown)
		look.leave()
		return struct{}{}, nil
	})
	if err != nil {
		look.leave()
		return err
	}
	m.stopWatching()
	m.stops = look.stops
	err = s.apply(shown, look.steps)
	noted := unix.UtimesNanoAt(descriptor(s.tmpfs), m.ownName(""), []unix.Timespec{began, began}, 0)
	return errors.Join(look.shortfall, err, noted)
}

// apply takes the steps of a survey. An entry is prepared under a name of its own and then renamed, so that nobody
// finds it half made, or missing while it is replaced.
func (s *Set) apply(shown *os.File, steps []step) (failed error) {
	prefix := ".agentd-" + rand.Text()[:8] + "-"
	failures := make([]error, len(steps))
	if slices.ContainsFunc(steps, func(next step) bool { return next.file != nil }) {
		failed = s.Inside(func() error {
			for i, next := range steps {
				if next.file != nil {
					failures[i] = bindAs(shown, prefix+strconv.Itoa(i), &next)
				}
			}
			return nil
		})
	}
	for i, next := range steps {
		next.file.Close()
		prepared := prefix + strconv.Itoa(i)
		err := failures[i]
		if err == nil {
			err = next.take(shown, prepared)
		}
		if err == nil {
			continue
		}
		_ = remove(shown, prepared) // or else the next survey finds it
		_ = inParent(shown, next.name, remove)
		if failed == nil && !errors.Is(err, unix.ENOENT) {
			failed = fmt.Errorf("%q cannot be shown: %w", next.name, err)
		}
	}
	return failed
}

// bindAs binds a step's file at the top of the spare. Nobody may open the mount point itself.
func bindAs(shown *os.File, entry string, next *step) error {
	var err error
	switch format := next.stat.Mode & unix.S_IFMT; format {
	case unix.S_IFDIR:
		err = unix.Mkdirat(descriptor(shown), entry, 0)
	case unix.S_IFIFO, unix.S_IFSOCK: // a listing gives the type of the mount point
		err = unix.Mknodat(descriptor(shown), entry, uint32(format), 0)
	default:
		err = unix.Mknodat(descriptor(shown), entry, unix.S_IFREG, 0)
	}
	if err != nil {
		return err
	}
	place, err := openBeneath(shown, entry, pathOnly, unix.RESOLVE_NO_XDEV)
	if err != nil {
		return err
	}
	defer place.Close()
	return bind(next.file, place)
}

// take makes the change. A file that it binds is at prepared by now.
func (s *step) take(shown *os.File, prepared string) error {
	var err error
	switch {
	case s.form == absent:
		return inParent(shown, s.name, remove)
	case s.onlyAttributes:
		return setAttributes(shown, s.name, &s.stat)
	case s.from != "":
		return rename(shown, s.from, s.name)
	case s.form == linked:
		err = unix.Symlinkat(s.link, descriptor(shown), prepared)
	case s.form == level:
		err = unix.Mkdirat(descriptor(shown), prepared, 0)
	}
	if err == nil && s.form != bound {
		err = setAttributes(shown, prepared, &s.stat)
	}
	if err != nil {
		return err
	}
	return rename(shown, prepared, s.name)
}

// setAttributes gives a level or a symlink an owner and times, and a level its mode.
func setAttributes(shown *os.File, name string, like *unix.Statx_t) error {
	file, err := openBeneath(shown, path.Clean(name), pathOnly, unix.RESOLVE_NO_XDEV)
	if err != nil {
		return err
	}
	defer file.Close()
	times := []unix.Timespec{
		{Sec: like.Atime.Sec, Nsec: int64(like.Atime.Nsec)},
		{Sec: like.Mtime.Sec, Nsec: int64(like.Mtime.Nsec)},
	}
	err = errors.Join(
		unix.Fchownat(descriptor(file), "", int(like.Uid), int(like.Gid), unix.AT_EMPTY_PATH),
		unix.UtimesNanoAt(descriptor(file), "", times, unix.AT_EMPTY_PATH),
	)
	if stat, _ := statOf(file, ""); err != nil || !isType(&stat, unix.S_IFDIR) {
		return err
	}
	return unix.Fchmodat(descriptor(file), ".", uint32(like.Mode&^unix.S_IFMT), 0)
}
