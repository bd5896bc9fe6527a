package view

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/namespace"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// Reals is what is to be real in one scratch folder or cache of a running sandbox. A real file must never be there
// while the rules take it for the sandbox's own: so unbind before they change, and bind afterwards. Both steps can be
// repeated, and may wait for a file system of the user's. They mount nothing once their context has ended.
type Reals struct {
	Cover  string
	Policy *policy.Policy
	// KernelWrites says that Landlock allows writing in all of the cover. Only a mount can then refuse that.
	KernelWrites bool
	// following says that the rules have not changed, only the host's file.
	following bool
}

func (r Reals) readOnly(name string) bool {
	return r.KernelWrites && !r.Policy.File(policy.Write, name).Allowed
}

// isOwnMount reports whether the view has a mount at a path whatever else is real.
func (v *View) isOwnMount(r Reals, name string) bool {
	isCover := slices.ContainsFunc(r.Policy.View().Covers, func(c policy.Cover) bool { return c.Path == name })
	return isCover || slices.Contains(r.Policy.View().Drafted, name) || name == v.workspace || name == v.host.Dir
}

// isWanted reports whether a mount at a path stays, although one above it comes or goes.
func (v *View) isWanted(r Reals, name string) bool {
	return v.isOwnMount(r, name) || !r.Policy.Covered(name)
}

// mountsBeneath opens the mounts that show beneath a folder, each before those that lie in it. Call it inside the view.
func (v *View) mountsBeneath(r Reals, folder string) (found []*file, err error) {
	mounts, err := proc.ThreadMounts()
	if err != nil {
		return nil, err
	}
	var points []string
	for _, mount := range mounts {
		if mount.Point != folder && glob.Within(mount.Point, folder) && !v.isInTmpfs(mount.Point) {
			points = append(points, mount.Point)
		}
	}
	slices.Sort(points)
	err = v.asUser(func() error {
		for _, point := range slices.Compact(points) {
			f, err := openPath(point)
			switch {
			case errors.Is(err, unix.EACCES) && !v.isWanted(r, point): // the sandbox could open the way again
				return err
			case err != nil:
			case !f.isMount():
				unix.Close(f.fd)
			default:
				found = append(found, f)
			}
		}
		return nil
	})
	return found, err
}

func (v *View) isInTmpfs(name string) bool {
	return name != v.host.Dir && glob.Within(name, v.host.Dir)
}

func closeFiles(files []*file) {
	for _, f := range files {
		unix.Close(f.fd)
	}
}

// changes keeps a view's keepers from undoing a change of its rules.
type changes struct {
	// rebinding is held by the keeper of real paths during a round, which does nothing while underWay is set.
	rebinding sync.Mutex
	underWay  atomic.Bool
	// rules are those of the last change, which may not count as in force yet.
	rules   atomic.Pointer[policy.Policy]
	keepers atomic.Pointer[[]*keeper]
}

// Changed ends a change to the rules p. What was saved outside meanwhile, or beneath a mirror, is then shown.
func (v *View) Changed(p *policy.Policy) {
	v.changes.rules.Store(p)
	v.changes.underWay.Store(false)
	if keepers := v.changes.keepers.Load(); keepers != nil {
		for _, k := range *keepers {
			k.job.Again()
		}
	}
}

// Unbind takes away the real paths that the policy no longer has, and the right to write where it has lost that. It
// starts a change, which [View.Changed] ends.
func (v *View) Unbind(ctx context.Context, r Reals) error {
	v.changes.underWay.Store(true)
	v.changes.rebinding.Lock()
	defer v.changes.rebinding.Unlock()
	return v.Do(func() error {
		for ctx.Err() == nil {
			done, err := v.unbindFirst(r)
			if done || err != nil {
				return err
			}
		}
		return ctx.Err()
	})
}

// unbindFirst unbinds one path, which may uncover another mount there.
func (v *View) unbindFirst(r Reals) (done bool, err error) {
	mounts, err := v.mountsBeneath(r, r.Cover)
	defer closeFiles(mounts)
	if err != nil {
		return false, err
	}
	for _, f := range mounts {
		stays := v.isOwnMount(r, f.path) || r.Policy.Covered(f.path) && glob.Within(f.path, v.workspace)
		if stays || v.isWanted(r, f.path) && (!r.readOnly(f.path) || makeReadOnly(f) == nil) {
			continue
		}
		if err := v.unmount(r, f, mounts); err != nil {
			return false, fmt.Errorf("take the real %s away: %w", f.path, err)
		}
		return false, nil
	}
	return true, nil
}

// makeReadOnly fails while a file there is open for writing.
func makeReadOnly(f *file) error {
	return unix.MountSetattr(f.fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// unmount takes a mount away, but not those among mounts that lie in it and stay.
func (v *View) unmount(r Reals, f *file, mounts []*file) error {
	v.leaveMountPoint(f)
	staying := v.outermostWanted(r, f.path, mounts)
	if len(staying) > 0 {
		aside := v.own("aside")
		if err := os.MkdirAll(aside, 0o700); err != nil {
			return err
		}
		if err := unix.MoveMount(f.fd, "", unix.AT_FDCWD, aside, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return err
		}
		v.moveBack(staying)
	}
	return f.unmount()
}

// outermostWanted picks the mounts that must keep their paths when one at folder comes or goes.
func (v *View) outermostWanted(r Reals, folder string, mounts []*file) (picked []*file) {
	for _, f := range mounts {
		inPicked := slices.ContainsFunc(picked, func(outer *file) bool { return glob.Within(f.path, outer.path) })
		if f.path != folder && glob.Within(f.path, folder) && !inPicked && v.isWanted(r, f.path) {
			picked = append(picked, f)
		}
	}
	return picked
}

// moveBack moves mounts to where their paths lead now, with the processes in them. One that has no place is lost,
// which only takes files away.
func (v *View) moveBack(mounts []*file) {
	for _, f := range mounts {
		if target, err := v.openTarget(f, usual); err == nil {
			_ = moveOnto(f.fd, target)
			unix.Close(target.fd)
		}
	}
}

func (v *View) openTarget(f *file, permissions uint32) (target *file, err error) {
	err = v.asUser(func() (err error) {
		target, err = openOrMake(f.path, f.is(unix.S_IFDIR), permissions)
		return err
	})
	return target, err
}

func moveOnto(tree int, target *file) error {
	return unix.MoveMount(tree, "", target.fd, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// Bind puts the host's files at the policy's real paths, where they are not yet.
func (v *View) Bind(ctx context.Context, r Reals) error {
	return namespace.OnThread(func() error {
		s := &survey{opened: map[string]*file{}}
		defer s.close()
		err := v.asUser(func() error {
			for _, wanted := range r.Policy.View().Real {
				if glob.Within(wanted.Pattern, glob.Escape(r.Cover)) {
					s.addReal(policy.Real{Pattern: wanted.Pattern}) // what was removed outside is not made again
				}
			}
			return nil
		})
		for _, f := range s.reals {
			if err == nil && !r.Policy.Drafted(f.path) {
				err = v.bind(ctx, r, f)
			}
		}
		return err
	})
}

func (v *View) bind(ctx context.Context, r Reals, f *file) error {
	var attributes uint64
	if r.readOnly(f.path) {
		attributes = unix.MOUNT_ATTR_RDONLY
	}
	tree, err := cloneReal(f, attributes)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return v.Do(func() error {
		if err := v.dropStale(r, f); err != nil {
			return err
		}
		v.dropMisfit(r, f)
		target, err := v.openTarget(f, shut)
		if err != nil {
			return err
		}
		defer unix.Close(target.fd)
		if v.isThere(f, target, attributes == 0) {
			return nil
		}
		mounts, err := v.mountsBeneath(r, f.path)
		defer closeFiles(mounts)
		err = errors.Join(err, ctx.Err())
		staying := v.outermostWanted(r, f.path, mounts)
		for _, inner := range staying {
			v.leaveMountPoint(inner)
		}
		if err == nil {
			err = mountReal(tree, f, target)
		}
		if err == nil {
			v.moveBack(staying)
		}
		if !r.Policy.Covered(path.Dir(f.path)) || target.isMount() || !target.isShut() {
			return err
		}
		if err == nil {
			return v.settleMountPoint(r, target, f)
		}
		if !r.keepsShut(f) {
			v.removeMountPoint(f.path)
		}
		return err
	})
}

// keepsShut reports whether a mount point waits for the next attempt. Without it, writes would stay in the cover.
func (r Reals) keepsShut(f *file) bool {
	return r.following && r.Policy.File(policy.Write, f.path).Allowed
}

// dropMisfit removes a mount point that waited for a folder where f is a file, or for a file where f is a folder.
func (v *View) dropMisfit(r Reals, f *file) {
	point := v.look(f.path)
	if point == nil {
		return
	}
	defer unix.Close(point.fd)
	waits := r.Policy.Covered(path.Dir(f.path)) && !point.isMount() && point.isShut()
	if waits && f.is(unix.S_IFDIR) != point.is(unix.S_IFDIR) {
		v.removeMountPoint(f.path)
	}
}

func mountReal(tree int, f, target *file) error {
	if f.is(unix.S_IFDIR) != target.is(unix.S_IFDIR) {
		return fmt.Errorf("the sandbox has a file of its own at %s, which it must remove first", f.path)
	}
	if err := moveOnto(tree, target); err != nil {
		return fmt.Errorf("mount on %s: %w", f.path, err)
	}
	return nil
}

// dropStale unmounts the files that the host had at f's path before f. Nothing can be mounted on one that is removed.
func (v *View) dropStale(r Reals, f *file) error {
	inCover := r.Policy.Covered(path.Dir(f.path))
	for !r.Policy.Covered(f.path) {
		old := v.look(f.path)
		if old == nil {
			return nil
		}
		if !old.isMount() || old.isSameAs(f) {
			unix.Close(old.fd)
			return nil
		}
		var err error
		if inCover {
			err = v.shutMountPoint(f.path)
		}
		if err == nil {
			err = old.unmount()
		}
		unix.Close(old.fd)
		if err != nil {
			return err
		}
		if inCover && f.is(unix.S_IFDIR) != old.is(unix.S_IFDIR) {
			v.removeMountPoint(f.path)
		}
	}
	return nil
}

func (f *file) isSameAs(other *file) bool { return f.stat.Ino == other.stat.Ino && f.onDeviceOf(other) }

// isThere reports whether target is the host's file already, and can be written if it is to be.
func (v *View) isThere(f, target *file, writable bool) bool {
	if !f.isSameAs(target) {
		return false
	}
	var outside, inside unix.Statfs_t
	err := v.asUser(func() error { return errors.Join(unix.Fstatfs(f.fd, &outside), unix.Fstatfs(target.fd, &inside)) })
	isOverlaid := inside.Type != outside.Type // an overlay passes the identity of a lower file on
	return err == nil && !isOverlaid && (!writable || inside.Flags&^outside.Flags&unix.ST_RDONLY == 0)
}
