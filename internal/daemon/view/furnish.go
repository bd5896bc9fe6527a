package view

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// Site has the resolved paths that a view depends on.
type Site struct {
	Workspace, Home string
	// Scratch is where scratch folders on disk go. It is made if it is needed, in a folder that only root can enter.
	Scratch string
	Drafts  []Draft
}

// Furnished is what the building of a view has to tell.
type Furnished struct {
	// Overlays name the layers in use, for [Host.Adopt].
	Overlays []string
	Warnings []string
}

// piece is a mount that is in no namespace yet.
type piece struct {
	path   string
	tree   int
	folder bool
}

// builder furnishes one view, on a thread inside it.
type builder struct {
	*View
	Furnished
	site   Site
	pieces []piece
}

// Furnish mounts the scratch folders and caches, the real paths inside them, and the drafts.
func (v *View) Furnish(layout policy.View, site Site) (Furnished, error) {
	v.workspace = site.Workspace
	b := &builder{View: v, site: site}
	err := v.Do(func() error {
		if err := b.build(layout); err != nil {
			return &Error{err}
		}
		return nil
	})
	return b.Furnished, err
}

// build takes all that it needs from the host's files before it covers any of them.
func (b *builder) build(layout policy.View) error {
	s := &survey{uid: b.user.UID, state: b.host.Dir, opened: map[string]*file{}}
	defer s.close()
	defer func() {
		for _, p := range b.pieces {
			unix.Close(p.tree)
		}
	}()
	if err := b.asUser(func() error { return s.take(layout, b.site) }); err != nil {
		return err
	}
	if err := os.Mkdir(b.own(), 0o700); err != nil {
		return err
	}
	var caches []*cover
	for i, c := range s.covers {
		if c.Kind == policy.FilesCache {
			caches = append(caches, c)
		} else if err := b.addScratch(c, strconv.Itoa(i)); err != nil {
			return fmt.Errorf("make %s a scratch folder: %w", c.Path, err)
		}
	}
	if err := b.addCaches(caches, layout.Real); err != nil {
		return err
	}
	for i, d := range b.site.Drafts {
		if err := b.addDraft(d, strconv.Itoa(i)); err != nil {
			return err
		}
	}
	for _, f := range s.reals {
		if slices.ContainsFunc(layout.Drafted, func(root string) bool { return glob.Within(f.path, root) }) {
			continue
		}
		tree, err := cloneReal(f, 0)
		if err != nil {
			return err
		}
		b.pieces = append(b.pieces, piece{f.path, tree, f.is(unix.S_IFDIR)})
	}
	slices.SortStableFunc(b.pieces, func(x, y piece) int { return strings.Compare(x.path, y.path) })
	for _, p := range b.pieces {
		if err := b.attach(p); err != nil {
			return err
		}
	}
	return nil
}

func (v *View) asUser(work func() error) error {
	var failed error
	err := v.user.Do(func() { failed = work() })
	return errors.Join(err, failed)
}

// addScratch puts a scratch folder on the state folder's disk or, if the real one is in memory, on a tmpfs as large.
func (b *builder) addScratch(c *cover, name string) error {
	dir := path.Join(b.site.Scratch, name)
	if c.system.Type == unix.TMPFS_MAGIC {
		dir = b.own("scratch", name)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if c.system.Type == unix.TMPFS_MAGIC {
		bounds := fmt.Sprintf("size=%d,nr_inodes=%d", c.system.Blocks*uint64(c.system.Bsize), c.system.Files)
		if err := unix.Mount("agentd", dir, "tmpfs", 0, bounds); err != nil {
			return err
		}
	}
	dir = path.Join(dir, "files")
	if c.showsAll() {
		o := b.newOverlay("scratch-"+name, c.base, []*cover{c})
		if err := o.mountThrowaway(dir); err != nil {
			return err
		}
		return b.addCover(c, o.folderOf(c))
	}
	if err := lay(c, dir); err != nil {
		return err
	}
	return b.addCover(c, dir)
}

func (b *builder) addCover(c *cover, source string) error {
	return b.addPiece(c.Path, source, &c.system)
}

// addPiece makes a piece of a folder of the view's own. Programs run there only if they would in the real one.
func (b *builder) addPiece(name, source string, system *unix.Statfs_t) error {
	const flags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_SYMLINK_NOFOLLOW
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, flags)
	if err != nil {
		return fmt.Errorf("bind %s: %w", source, err)
	}
	b.pieces = append(b.pieces, piece{name, tree, true})
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
	if system.Flags&unix.ST_NOEXEC != 0 {
		attr.Attr_set |= unix.MOUNT_ATTR_NOEXEC
	} else {
		attr.Attr_clr = unix.MOUNT_ATTR_NOEXEC
	}
	return unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attr)
}

// cloneReal returns a copy of the mounts at and beneath a file. It follows the host's, and passes nothing back.
func cloneReal(f *file, attributes uint64) (int, error) {
	const whole = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	tree, err := unix.OpenTree(f.fd, "", whole|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("bind %s: %w", f.path, err)
	}
	attr := unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_SLAVE}
	if err := unix.MountSetattr(tree, "", whole, &attr); err != nil {
		unix.Close(tree)
		return -1, fmt.Errorf("bind %s: %w", f.path, err)
	}
	return tree, nil
}

// attach mounts a piece at its path, which it finds or makes with the user's rights. Call it inside the view.
func (v *View) attach(p piece) error {
	var target *file
	err := v.asUser(func() (err error) {
		target, err = openOrMake(p.path, p.folder, usual)
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(target.fd)
	var source unix.Statx_t
	if err := unix.Statx(p.tree, "", unix.AT_EMPTY_PATH, unix.STATX_INO, &source); err != nil {
		return err
	}
	there := &target.stat
	if source.Ino == there.Ino && source.Dev_major == there.Dev_major && source.Dev_minor == there.Dev_minor {
		return nil // it lies in another real folder
	}
	if err := moveOnto(p.tree, target); err != nil {
		return fmt.Errorf("mount on %s: %w", p.path, err)
	}
	return nil
}
