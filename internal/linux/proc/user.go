package proc

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// AsUser runs do on a thread that has only a user's rights over files, so that root's never help a
// path that a caller named. Goroutines that do starts do not share them.
func AsUser(uid, gid uint32, groups []uint32, do func()) error {
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var own [2]unix.CapUserData
	ownGroups, err := unix.Getgroups()
	if err = errors.Join(err, unix.Capget(&header, &own[0])); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	// x/sys makes these calls for this thread alone.
	become := func(uid, gid int, groups []int) error {
		err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(gid), unix.Setfsuid(uid))
		if now, _ := unix.SetfsuidRetUid(-1); err == nil && now != uid { // setfsuid reports no errors
			err = unix.EPERM
		}
		return err
	}
	var theirGroups []int
	for _, g := range groups {
		theirGroups = append(theirGroups, int(g))
	}
	theirs := own
	if uid != 0 {
		theirs[0].Effective, theirs[1].Effective = 0, 0
	}
	if err = errors.Join(become(int(uid), int(gid), theirGroups), unix.Capset(&header, &theirs[0])); err == nil {
		do()
	}
	if err := errors.Join(unix.Capset(&header, &own[0]), become(unix.Geteuid(), unix.Getegid(), ownGroups)); err != nil {
		panic(fmt.Errorf("take back a thread's own identity: %w", err))
	}
	runtime.UnlockOSThread()
	if err != nil {
		return fmt.Errorf("act as uid %d: %w", uid, err)
	}
	return nil
}
