package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text/units"
	"github.com/agentd/agentd/internal/workspace/change"
)

// The files of a checkpoint's own; see [change.Record].
const (
	startFile    = "start"
	authorsFile  = "authors"
	unsyncedFile = "unsynced"
)

const (
	// maxSmallPacks keeps the few files that each checkpoint adds from piling up in packs of their own.
	maxSmallPacks = 32
	copiers       = 4
)

// take lists the workspace, and copies what an earlier checkpoint's folder does not have. That may be "".
func take(r *change.Record, earlier string, watch func(*os.File)) (_ *manifest, warnings []string, err error) {
	loaded := make(chan borrowed, 1)
	go func() { loaded <- borrow(r, earlier) }()

	s := newScanner(r, nil)
	s.watch = watch
	for folder := r.Top; folder != "" && folder != r.Workspace; folder = stepToward(folder, r.Workspace) {
		s.noteIgnores(folder, folder == r.Top)
	}
	if err := s.scan(r.Roots...); err != nil {
		return nil, nil, err
	}
	if !s.isFull() {
		warnings, err = s.scanTracked()
	}
	switch {
	case err != nil:
		return nil, nil, err
	case s.isFull():
		return nil, nil, fmt.Errorf("with its git folder, and without its ignored folders, it has more than "+
			"%d files or %s", MaxFiles, units.FormatBytes(MaxBytes))
	}

	m, old := s.found, <-loaded
	if err := checkRoom(r, old.reuse(r, m)); err != nil {
		return nil, nil, err
	}
	if err := copyRest(r, m); err != nil {
		return nil, nil, err
	}
	if err := os.Symlink(proc.BootID(), r.File(unsyncedFile)); err != nil {
		return nil, nil, err
	}
	if m.equal(old.manifest) && os.Link(path.Join(earlier, startFile), r.File(startFile)) == nil {
		return m, warnings, nil
	}
	return m, warnings, change.Store(r, startFile, m, false)
}

func stepToward(folder, beneath string) string {
	return path.Join(folder, glob.Components(beneath[len(folder):])[0])
}

// borrowed is an earlier checkpoint's manifest, and the sizes of its packs, which have been linked.
type borrowed struct {
	*manifest
	packs map[uint64]int64
}

// borrow returns nothing if the earlier one cannot be had. All is then copied anew.
func borrow(r *change.Record, earlier string) borrowed {
	b := borrowed{newManifest(), map[uint64]int64{}}
	if earlier == "" || isDamaged(earlier) {
		return b
	}
	old, err := loadManifest(earlier)
	if err != nil {
		return b
	}
	b.manifest = old
	for pack := range packsOf(old) {
		name := change.PackName(pack)
		info, err := os.Stat(path.Join(earlier, name))
		if err == nil && os.Link(path.Join(earlier, name), r.File(name)) == nil {
			b.packs[pack] = info.Size()
		}
	}
	return b
}

// isDamaged reports whether the machine went down before a checkpoint's start was on the disk.
func isDamaged(folder string) bool {
	boot, err := os.Readlink(path.Join(folder, unsyncedFile))
	return err == nil && boot != proc.BootID()
}

// packsOf returns how many bytes a manifest uses of each pack.
func packsOf(m *manifest) map[uint64]int64 {
	used := map[uint64]int64{}
	m.each(func(_ string, it *item) {
		if pack := it.Entry.Content.Pack; pack != 0 {
			used[pack] += it.Entry.Size
		}
	})
	return used
}

// reuse gives the files that have not changed their old content, and returns the size of the rest. A pack that is
// mostly out of date is given up, and so goes with the older checkpoints.
func (old borrowed) reuse(r *change.Record, m *manifest) (left int64) {
	used := map[uint64]int64{}
	for folder, l := range m.Folders {
		earlier := old.Folders[folder]
		for i := range l.Items {
			it := &l.Items[i]
			if reuseFile(r, folder, it, earlier.findLike(it.Name, i)) {
				used[it.Entry.Content.Pack] += it.Entry.Size
			}
		}
	}
	kept, small := map[uint64]bool{}, 0
	for pack, size := range old.packs {
		if size < change.OwnPack {
			small++
		}
		bytes, isUsed := used[pack]
		oneTooMany := size < change.OwnPack && small > maxSmallPacks
		kept[pack] = isUsed && 2*bytes >= size && !oneTooMany
		if !kept[pack] {
			_ = os.Remove(r.File(change.PackName(pack))) // it only takes room
		}
	}
	m.each(func(_ string, it *item) {
		if !kept[it.Entry.Content.Pack] {
			it.Entry.Content = change.Content{}
			left += it.Entry.Size
		}
	})
	return left
}

func reuseFile(r *change.Record, folder string, it *item, was change.Entry) bool {
	now := &it.Entry
	switch {
	case now.Kind != change.File || was.Content.Pack == 0:
	case was.Untouched(*now):
		now.Content, now.Attributes = was.Content, was.Attributes
	case now.Size >= change.OwnPack: // git touches its packs when it finds an object there
		if live, err := r.Look(path.Join(folder, it.Name)); err == nil && r.SameContent(was, live) {
			now.Content, now.Attributes = was.Content, live.Attributes
		}
	}
	return now.Content.Pack != 0
}

func checkRoom(r *change.Record, needed int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(r.Folder, &disk); err != nil {
		return err
	}
	if free := int64(disk.Bavail) * disk.Bsize; needed > free {
		return fmt.Errorf("it takes %s, and the disk of agentd's state folder has %s free",
			units.FormatBytes(needed), units.FormatBytes(free))
	}
	return nil
}

func (it item) lacksCopy() bool { return it.Entry.Kind == change.File && it.Entry.Content.Pack == 0 }

func copyRest(r *change.Record, m *manifest) error {
	var copying errgroup.Group
	copying.SetLimit(copiers)
	for folder, l := range m.Folders {
		if slices.ContainsFunc(l.Items, item.lacksCopy) {
			copying.Go(func() error { return copyFolder(r, folder, l) })
		}
	}
	return copying.Wait()
}

func copyFolder(r *change.Record, folder string, l *listing) error {
	for i, it := range l.Items {
		if !it.lacksCopy() {
			continue
		}
		name := path.Join(folder, it.Name)
		copied, err := r.Copy(name)
		switch {
		case err == nil:
			l.Items[i].Entry = copied
		case errors.Is(err, change.ErrGone):
			l.Items[i].Entry = change.Entry{}
		case errors.Is(err, unix.EACCES): // undo names it, should it be needed
			l.Items[i].Entry.Content.Path = name
		default:
			return err
		}
	}
	return nil
}

// syncStart comes once the sandbox runs, so that its start does not wait for the disk.
func syncStart(r *change.Record) error {
	names, err := r.Names(r.Folder)
	for _, name := range names {
		if err == nil && (name == startFile || strings.HasPrefix(name, "pack-")) {
			err = change.SyncFile(r.File(name))
		}
	}
	if err != nil {
		return err
	}
	return os.Remove(r.File(unsyncedFile))
}
