// Package view builds what a sandbox sees of the host: a mount and an IPC namespace, with a /proc, scratch folders and
// caches of its own. The namespaces live as long as the sandbox's broker, so they outlast the daemon, and leave nothing
// mounted behind.
//
// No rule rests on these mounts. They decide which file a name leads to, and the policy still judges the name.
//
// Each view has a tmpfs at one path of the state folder:
//
//	settings/N       the copies of settings; see settings.go
//	own/scratch/N    the scratch folders that are in memory
//	own/drafts/N     where the overlay of a drafted folder is mounted; see draft.go
//	own/masks/H      picks what shows through an overlay; see overlay.go
//	own/overlays/H   where that overlay is mounted, for the workspace's next sandbox to share
//	                 (H.covers beside it lists its covers; see refresh.go)
//
// Only root can enter own.
package view

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/daemon/follow"
	"github.com/agentd/agentd/internal/daemon/layers"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/internal/linux/namespace"
)

// Host makes the views of one daemon.
type Host struct {
	// Dir is an empty folder of root's, on which each view mounts its tmpfs.
	Dir      string
	Layers   *layers.Store
	Follower follow.Follower

	mu       sync.Mutex
	overlays map[overlayKey]*sharedOverlay
}

// View is one sandbox's namespaces.
type View struct {
	host      *Host
	user      identity.User
	workspace string
	changes   changes

	// mu is held for reading by whoever uses the descriptors.
	mu     sync.RWMutex
	closed bool
	spaces *namespace.Set
	uses   []overlayUse
	// gone is closed once the daemon no longer keeps the mounts alive.
	gone chan struct{}
	// hurry tells a closed view that a start is waiting for that.
	hurry chan struct{}
}

func (h *Host) newView(user identity.User) *View {
	return &View{host: h, user: user, gone: make(chan struct{}), hurry: make(chan struct{})}
}

var errClosed = errors.New("the sandbox's view is gone")

// Create makes the namespaces, with the host's files and a /proc of their own. It then calls start on a thread that is
// in both, to start the process that keeps them alive.
func (h *Host) Create(user identity.User, start func() error) (*View, error) {
	v := h.newView(user)
	err := namespace.OnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWIPC); err != nil {
			return &Error{fmt.Errorf("make a mount and an IPC namespace: %w", err)}
		}
		if err := v.hold(unix.Gettid()); err != nil {
			return err
		}
		if err := v.checkRoot(); err != nil {
			return &Error{err}
		}
		// The host's later mounts arrive here, and none goes the other way.
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return &Error{fmt.Errorf("detach it from the host's mounts: %w", err)}
		}
		// It lists a process only to those who may trace it, and neither engine lets a sandbox trace an outsider.
		const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
		options := "hidepid=invisible,gid=" + strconv.Itoa(identity.ProcGroup)
		if err := unix.Mount("proc", "/proc", "proc", inert, options); err != nil {
			return &Error{fmt.Errorf("mount /proc: %w", err)}
		}
		if err := unix.Mount("agentd", h.Dir, "tmpfs", inert&^unix.MS_NOEXEC, "mode=755"); err != nil {
			return &Error{fmt.Errorf("mount a tmpfs on %s: %w", h.Dir, err)}
		}
		return start()
	})
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// checkRoot joins the new namespace as the door will. That moves a process to the namespace's own root, and so would
// let users out of a chroot that they share with the daemon.
func (v *View) checkRoot() error {
	var before, after unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, "/", 0, unix.STATX_MNT_ID|unix.STATX_INO, &before); err != nil {
		return err
	}
	if err := v.spaces.Enter(); err != nil {
		return fmt.Errorf("enter it, which takes CAP_SYS_CHROOT: %w", err)
	}
	if err := unix.Statx(unix.AT_FDCWD, "/", 0, unix.STATX_MNT_ID|unix.STATX_INO, &after); err != nil {
		return err
	}
	if before.Mnt_id != after.Mnt_id || before.Ino != after.Ino {
		return errors.New("agentd runs in a chroot, which a process would leave by entering a view")
	}
	return nil
}

// Adopt takes over the view that a process lives in. overlays are what [View.Furnish] returned for it.
func (h *Host) Adopt(user identity.User, workspace string, pid int, overlays []string) (*View, error) {
	v := h.newView(user)
	v.workspace = workspace
	if err := v.hold(pid); err != nil {
		v.Close()
		return nil, err
	}
	for _, name := range overlays {
		v.resumeOverlay(name)
	}
	return v, nil
}

func (v *View) hold(pid int) (err error) {
	v.spaces, err = namespace.Open(pid)
	return err
}

// Error means that a view cannot be built on this host, or for this caller.
type Error struct{ Cause error }

func (e *Error) Error() string { return "the sandbox's view cannot be built: " + e.Cause.Error() }
func (e *Error) Unwrap() error { return e.Cause }

// Namespaces lends the descriptors of the mount and the IPC namespace to use.
func (v *View) Namespaces(use func(mounts, ipc int) error) error {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if v.closed {
		return errClosed
	}
	return use(int(v.spaces.Mounts.Fd()), int(v.spaces.IPC.Fd()))
}

// Enter moves the calling thread into the mount namespace, and ties the goroutine to that thread for good.
func (v *View) Enter() error {
	return v.Namespaces(func(_, _ int) error { return v.spaces.Enter() })
}

// Do runs work as root, on a thread inside the view. Goroutines that work starts are outside.
func (v *View) Do(work func() error) error {
	return namespace.OnThread(func() error {
		if err := v.Enter(); err != nil {
			return &Error{fmt.Errorf("enter it, which takes CAP_SYS_CHROOT: %w", err)}
		}
		return work()
	})
}

// Holds reports whether a process is in its namespaces.
func (v *View) Holds(pid int) bool {
	place, err := namespace.Of(pid)
	return err == nil && v.spaces.Are(place)
}

// own returns a path in the part of the view's tmpfs that only root can enter.
func (v *View) own(parts ...string) string {
	return filepath.Join(v.host.Dir, "own", filepath.Join(parts...))
}

// Close lets go of the view of a sandbox that has no processes left. The kernel then takes its mounts apart, which
// nobody waits for but the next sandbox with the same layers.
func (v *View) Close() {
	v.mu.Lock()
	uses, closed := v.uses, v.closed
	v.uses, v.closed = nil, true
	v.mu.Unlock()
	if closed {
		return
	}
	for _, use := range uses {
		use.layer.Release()
	}
	go func() {
		awaitWalks := v.stopRefreshing(uses)
		v.spaces.Close()
		awaitWalks()
		close(v.gone)
		for _, use := range uses {
			v.host.leave(use.shared, v)
		}
	}()
}
