package view

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
)

// Draft is an overlay on a whole folder, whose changes are kept.
type Draft struct {
	Root string
	// Upper and Work are the layer's folders. Until the mount is made, only root can reach them.
	Upper, Work string
	// Throwaway says that nothing need ever reach the disk.
	Throwaway bool
}

// DraftError means that a folder cannot be overlaid.
type DraftError struct {
	Root  string
	Cause error
}

func (e *DraftError) Error() string { return fmt.Sprintf("%s cannot be drafted: %v", e.Root, e.Cause) }
func (e *DraftError) Unwrap() error { return e.Cause }

// addDraft makes a piece of the overlay.
func (b *builder) addDraft(d Draft, name string) error {
	var lower *file
	var system unix.Statfs_t
	err := b.asUser(func() (err error) {
		if lower, err = openPath(d.Root); err != nil {
			return err
		}
		return unix.Fstatfs(lower.fd, &system)
	})
	if lower != nil {
		defer unix.Close(lower.fd)
	}
	if err == nil {
		err = b.checkDraftable(lower, &system)
	}
	if err == nil {
		err = b.mountDraft(d, lower, b.own("drafts", name))
	}
	if err != nil {
		return &DraftError{d.Root, err}
	}
	return b.addPiece(d.Root, b.own("drafts", name), &system)
}

func (b *builder) checkDraftable(lower *file, system *unix.Statfs_t) error {
	mounts, err := proc.ThreadMounts()
	inside := slices.IndexFunc(mounts, func(m proc.Mount) bool {
		return m.Point != lower.path && glob.Within(m.Point, lower.path)
	})
	switch {
	case err != nil:
		return err
	case glob.Within(b.site.Home, lower.path) || glob.Within(b.host.Dir, lower.path):
		return errors.New("it holds the home folder or agentd's own")
	case b.user.UID != 0 && lower.stat.Uid != b.user.UID:
		return errors.New("it belongs to another user")
	case system.Flags&unix.ST_RDONLY != 0:
		return errors.New("it is read-only, so the draft could never be applied")
	case inside >= 0:
		return fmt.Errorf("%s is a mount, which an overlay would hide", mounts[inside].Point)
	}
	return nil
}

// mountDraft first makes the layer's top look like the folder, since the overlay shows that as its own.
func (b *builder) mountDraft(d Draft, lower *file, mountPoint string) error {
	times := []unix.Timespec{
		{Sec: lower.stat.Atime.Sec, Nsec: int64(lower.stat.Atime.Nsec)},
		{Sec: lower.stat.Mtime.Sec, Nsec: int64(lower.stat.Mtime.Nsec)},
	}
	err := errors.Join(
		os.MkdirAll(mountPoint, 0o700),
		os.Chown(d.Upper, int(lower.stat.Uid), int(lower.stat.Gid)),
		unix.Chmod(d.Upper, uint32(lower.stat.Mode&0o7777)),
		unix.UtimesNano(d.Upper, times),
	)
	if err != nil {
		return err
	}
	err = b.mountOverlay(mountPoint, stack{d.Upper, d.Work, []*file{lower}, d.Throwaway, b.user.BecomeDraftMounter})
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("overlayfs does not take its file system, such as one that ignores case or that is "+
			"stacked twice already (%w)", err)
	}
	return err
}
