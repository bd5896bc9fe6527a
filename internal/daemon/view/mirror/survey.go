package mirror

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// The most that one mirror holds. Each entry is a mount, and each level an inotify watch.
const (
	maxEntries = 4096
	maxLevels  = 128
)

// form is how a spare shows an entry.
type form int

const (
	// absent is for an entry that has gone.
	absent form = iota
	// bound is the real entry, mounted there.
	bound
	// linked is a symlink: a copy of the real one, or the stand-in for a denied entry. That leads to the second mount
	// of the folder, so that Landlock refuses the entry and the refusal is recorded.
	linked
	// level is a folder of the spare's own, whose entries are shown one by one. The top is one too.
	level
)

// step is one change of a spare. Its names are relative to the top.
type step struct {
	name string
	form form
	stat unix.Statx_t
	// file is what is to be bound, unless the entry that is bound already at from only needs its new name.
	file *os.File
	from string
	link string
	// onlyAttributes says that the level exists.
	onlyAttributes bool
}

type fileID struct {
	major, minor uint32
	inode        uint64
}

func idOf(stat *unix.Statx_t) fileID { return fileID{stat.Dev_major, stat.Dev_minor, stat.Ino} }

func isType(stat *unix.Statx_t, format uint16) bool { return stat.Mode&unix.S_IFMT == format }

func isMount(stat *unix.Statx_t) bool { return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

// statOf describes an entry of dir, or without a name dir itself.
func statOf(dir *os.File, entry string) (stat unix.Statx_t, err error) {
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC | unix.AT_EMPTY_PATH
	err = unix.Statx(descriptor(dir), entry, flags, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat)
	return stat, err
}

func sameFile(a, b *os.File) bool {
	first, firstErr := statOf(a, "")
	second, secondErr := statOf(b, "")
	return firstErr == nil && secondErr == nil && idOf(&first) == idOf(&second)
}

func linkOf(dir *os.File, entry string) string {
	buf := make([]byte, unix.PathMax)
	size, _ := unix.Readlinkat(descriptor(dir), entry, buf) // what is no symlink has no text
	return string(buf[:max(size, 0)])
}

// survey compares a folder with its spare, with the user's rights. It changes neither.
type survey struct {
	*Rules
	// folder is the granted one, and second the path of its second mount.
	folder, second string
	watch          func(folder *os.File) (stop func(), err error)
	// listed has the entries of each of the spare's levels, some of which the user may not list.
	listed map[string][]string
	// root and tmpfs are the view's.
	root  *os.File
	tmpfs unix.Statx_t

	steps []step
	// stops end the watches of the levels.
	stops           []func()
	entries, levels int
	// shortfall says why some entries are left out, or will not be followed.
	shortfall error
	// oneHasLeft is set by the first call of leave.
	oneHasLeft atomic.Bool
}

// leave is called by the survey's own thread when it is done, and by its caller if that gives up waiting. Once both
// have left, nobody will use its watches and files, so the later of the two closes them.
func (s *survey) leave() {
	if isFirst := !s.oneHasLeft.Swap(true); isFirst {
		return
	}
	for _, stop := range s.stops {
		stop()
	}
	for _, next := range s.steps {
		next.file.Close()
	}
}

// isCover tells the view's own mount at a cover's path from the real file.
func (s *survey) isCover(stat *unix.Statx_t) bool {
	isCopy := stat.Dev_major == s.tmpfs.Dev_major && stat.Dev_minor == s.tmpfs.Dev_minor
	return isMount(stat) && (isType(stat, unix.S_IFDIR) || isCopy)
}

// formOf decides how an entry is shown. Landlock lets all be read that is bound.
func (s *survey) formOf(name string, stat *unix.Statx_t) form {
	holds := func(other string) bool { return glob.Within(other, name) }
	switch {
	case isType(stat, unix.S_IFLNK):
		return linked
	case slices.Contains(s.covers, name) && s.isCover(stat) && s.Policy.MayRead(name):
		return bound
	case slices.Contains(s.covers, name):
		return linked
	case !isType(stat, unix.S_IFDIR) && s.Policy.MayRead(name):
		return bound
	case !isType(stat, unix.S_IFDIR):
		return linked
	case slices.Contains(s.Roots, name):
		return bound
	case slices.ContainsFunc(s.covers, holds): // a cover can be lost, and what it hides must not show then
		return level
	case s.Policy.Throughout(policy.Read, name):
		return bound
	case s.Policy.MayRead(name), slices.ContainsFunc(s.Roots, holds):
		return level
	}
	return linked
}

// listLevels adds the entries of a level of a spare, and of those beneath it, to listed.
func listLevels(shown *os.File, name string, listed map[string][]string) {
	folder, err := openBeneath(shown, name, toList, unix.RESOLVE_NO_XDEV)
	if err != nil { // it is a bound folder
		return
	}
	entries, _ := folder.ReadDir(-1) // a tmpfs does not fail
	folder.Close()
	for _, entry := range entries {
		listed[name] = append(listed[name], entry.Name())
		if entry.IsDir() {
			listLevels(shown, path.Join(name, entry.Name()), listed)
		}
	}
}

// entriesOf describes the entries of a real folder. Past the limit, those are the ones shown already.
func (s *survey) entriesOf(name string, actual *os.File) map[string]unix.Statx_t {
	entries := map[string]unix.Statx_t{}
	folder, err := openBeneath(actual, ".", toList, 0)
	if err != nil {
		if name == "." {
			s.shortfall = fmt.Errorf("the user cannot list it (%w)", errors.Unwrap(err))
		}
		return entries
	}
	defer folder.Close()
	room := max(maxEntries-s.entries, 0)
	names, _ := folder.Readdirnames(room + 1) // an empty folder gives io.EOF
	if len(names) > room {
		s.shortfall = fmt.Errorf("it has more than %d entries at its top, counting those of its folders that may "+
			"hold something denied", maxEntries)
		names = s.listed[name]
	}
	for _, entry := range names {
		if stat, err := statOf(actual, entry); err == nil {
			entries[entry] = stat
		}
	}
	s.entries += len(entries)
	return entries
}

// compare finds the steps for one level. If that is new, shown is nil.
func (s *survey) compare(name string, actual, shown *os.File) {
	attributes := s.attributes(name, actual)
	before := len(s.steps)
	if shown == nil {
		s.steps = append(s.steps, attributes)
	}
	s.levels++
	stop, err := s.watch(actual)
	if err == nil {
		s.stops = append(s.stops, stop)
	} else if !errors.Is(err, unix.EACCES) {
		s.shortfall = err
	}
	wanted, present := s.entriesOf(name, actual), map[string]unix.Statx_t{}
	for _, entry := range s.listed[name] {
		present[entry], _ = statOf(shown, entry) // one that fails is like no other, and so is replaced
	}
	s.followRenames(name, wanted, present)
	for entry := range present {
		if _, stays := wanted[entry]; !stays {
			s.steps = append(s.steps, step{name: path.Join(name, entry)})
		}
	}
	for entry, stat := range wanted {
		s.compareEntry(step{name: path.Join(name, entry), stat: stat}, actual, shown, present[entry])
	}
	if len(s.steps) > before || !hasAttributes(shown, &attributes.stat) {
		attributes.onlyAttributes = true
		s.steps = append(s.steps, attributes)
	}
}

// attributes returns the step that makes a level look like its folder.
func (s *survey) attributes(name string, actual *os.File) step {
	stat, _ := statOf(actual, "") // without a mode, the level stays closed
	const listable, onlySearchable = 0o555, 0o111
	mayList := unix.Faccessat2(descriptor(actual), "", unix.R_OK|unix.X_OK, unix.AT_EMPTY_PATH|unix.AT_EACCESS) == nil
	switch {
	case !s.Policy.MayRead(path.Join(s.folder, name)):
		stat.Mode &= unix.S_IFMT | onlySearchable
	case mayList && stat.Uid != s.UID: // perhaps by an access control list, which the level lacks
		stat.Mode |= listable
	}
	return step{name: name, form: level, stat: stat}
}

func hasAttributes(shown *os.File, want *unix.Statx_t) bool {
	got, err := statOf(shown, "")
	return err == nil && got.Mode == want.Mode && got.Uid == want.Uid && got.Gid == want.Gid && got.Mtime == want.Mtime
}

// followRenames gives mounts their new names, so that a process in a renamed folder stays in it. It updates present.
func (s *survey) followRenames(dir string, wanted, present map[string]unix.Statx_t) {
	gone := map[fileID]string{}
	for entry, stat := range present {
		if _, stays := wanted[entry]; !stays && isMount(&stat) {
			gone[idOf(&stat)] = entry
		}
	}
	for entry, stat := range wanted {
		from, renamed := gone[idOf(&stat)]
		if !renamed || s.formOf(path.Join(s.folder, dir, entry), &stat) != bound {
			continue
		}
		s.steps = append(s.steps, step{name: path.Join(dir, entry), form: bound, from: path.Join(dir, from)})
		present[entry] = present[from]
		delete(present, from)
		delete(gone, idOf(&stat))
	}
}

// compareEntry completes the step for an entry of actual, and takes it unless the spare is right already.
func (s *survey) compareEntry(next step, actual, shown *os.File, present unix.Statx_t) {
	entry, name := path.Base(next.name), path.Join(s.folder, next.name)
	next.form = s.formOf(name, &next.stat)
	if next.form == linked && isType(&next.stat, unix.S_IFREG) && s.bindCopy(next, &present) {
		return
	}
	switch {
	case next.form == bound && idOf(&present) == idOf(&next.stat):
	case next.form == linked:
		next.link = path.Join(s.second, next.name)
		if isType(&next.stat, unix.S_IFLNK) {
			next.link = linkOf(actual, entry)
		}
		if next.link != "" && (shown == nil || linkOf(shown, entry) != next.link) {
			s.steps = append(s.steps, next)
		}
	case next.form == level && s.levels >= maxLevels:
		s.shortfall = fmt.Errorf("more than %d of its folders may hold something denied", maxLevels)
		s.steps = append(s.steps, step{name: next.name})
	default:
		s.open(next, actual, shown)
	}
}

// bindCopy reports whether an entry is a setting, and then shows its copy. In the real folder a setting that is saved
// anew, or is new, lacks its cover until the mirror has gone.
func (s *survey) bindCopy(next step, present *unix.Statx_t) bool {
	name := path.Join(s.folder, next.name)
	i := slices.IndexFunc(s.Policy.Settings, func(one policy.Setting) bool { return slices.Contains(one.Paths, name) })
	if i < 0 || !slices.Contains(s.covers, name) || !s.Policy.MayRead(name) {
		return false
	}
	file, err := openBeneath(s.root, "."+s.Policy.Settings[i].Copy, pathOnly, 0)
	if err != nil {
		return false
	}
	if stat, _ := statOf(file, ""); idOf(&stat) == idOf(present) {
		file.Close()
		return true
	}
	next.form, next.file = bound, file
	s.steps = append(s.steps, next)
	return true
}

// open takes the step for an entry that is to be bound, or a level. If the entry has changed meanwhile, another
// survey will follow.
func (s *survey) open(next step, actual, shown *os.File) {
	entry := path.Base(next.name)
	file, err := openBeneath(actual, entry, pathOnly, 0)
	if err != nil {
		return
	}
	now, err := statOf(file, "")
	if err != nil || idOf(&now) != idOf(&next.stat) || now.Mode != next.stat.Mode {
		file.Close()
		return
	}
	if next.form == bound {
		next.file = file
		s.steps = append(s.steps, next)
		return
	}
	defer file.Close()
	var below *os.File
	if shown != nil {
		below, _ = openBeneath(shown, entry, pathOnly|unix.O_DIRECTORY, unix.RESOLVE_NO_XDEV) // or it is no level yet
		defer below.Close()
	}
	s.compare(next.name, file, below)
}
