package identity

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// BecomeMounter gives the calling thread the identity that an overlay keeps for all that it does to its layers, and
// ties the goroutine to that thread for good. It is the user's, so that quotas and network file systems see them, with
// the least that overlayfs works with: it keeps trusted attributes, and gives its own work folder mode 0.
func (u User) BecomeMounter() error { return u.becomeMounter(0) }

// BecomeDraftMounter also lets the overlay find by its handle the file that one was copied up from, if the daemon may.
// The copy then keeps that file's inode number under each of its names, as `git clone` checks of its hard links.
func (u User) BecomeDraftMounter() error {
	own, err := getCapabilities()
	if err != nil {
		return err
	}
	return u.becomeMounter(own[0].Permitted & (1 << unix.CAP_DAC_READ_SEARCH))
}

func (u User) becomeMounter(more uint32) error {
	runtime.LockOSThread()
	if err := setFileIDs(int(u.UID), int(u.GID), u.groups()); err != nil {
		return err
	}
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_CHOWN
	return capabilities{{Effective: needed | more, Permitted: needed | more}}.set()
}
