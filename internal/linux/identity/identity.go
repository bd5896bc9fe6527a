// Package identity holds every change of a process's or thread's user, groups or capabilities.
//
//	Who                  Runs as                          Capabilities               See
//	agentd               root                             all
//	  at a user's paths  the user, for files only         none in effect             [User.Do]
//	  under an overlay   the user, for files only         four; for a draft, five    [User.BecomeMounter]
//	the door             the user                         two, from its file         package door
//	a sandbox's command  the user                         none; for root, a few      [Restrict]
//	an attached process  the same                         the same                   [RestrictRemote]
//	agentd-broker        the user, with its own real uid  the command's, and ptrace  [Broker]
//	agentd-proxy         the same                         none                       [User.BecomeProxy]
//	a credential's tool  the user                         the user's                 [DropOwnUID]
//	a host tool          the user                         the user's                 [User.Become]
//	agentd-tether        the user, without other groups   the user's                 [User.Credential]
//	agentctl reach       the user, for files only         none over files            [User.TakeFileRights]
//
// The broker and the proxy have the user's effective uid, which is what counts for files. Their real and saved uids
// are their own, or the user, and so the sandbox, could signal them and set their limits.
//
// To the kernel each thread has an identity of its own. The package syscall changes that of every thread, and the
// package unix, in the calls made here, that of the calling one. Each function says which it does.
package identity

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// User is who a sandbox runs as.
type User struct {
	UID, GID uint32
	Groups   []uint32
}

// Credential makes a child process start as the user. For a nil user it starts as its parent.
func (u *User) Credential() *syscall.Credential {
	if u == nil {
		return nil
	}
	return &syscall.Credential{Uid: u.UID, Gid: u.GID, Groups: u.Groups}
}

func (u User) groups() []int {
	groups := make([]int, len(u.Groups))
	for i, g := range u.Groups {
		groups[i] = int(g)
	}
	return groups
}

// Become makes every thread the user, for good.
func (u User) Become() error {
	if err := syscall.Setgroups(u.groups()); err != nil {
		return fmt.Errorf("take the user's groups: %w", err)
	}
	if err := syscall.Setgid(int(u.GID)); err != nil {
		return fmt.Errorf("become gid %d: %w", u.GID, err)
	}
	if err := syscall.Setuid(int(u.UID)); err != nil {
		return fmt.Errorf("become uid %d: %w", u.UID, err)
	}
	return nil
}

// TakeFileRights gives the calling thread the user's rights over files, and ties the goroutine to that thread for good.
func (u User) TakeFileRights() error {
	runtime.LockOSThread()
	return setFileIDs(int(u.UID), int(u.GID), u.groups())
}

// Do runs do on a thread that has only the user's rights over files, so that root's never help a path that a caller
// named. Goroutines that do starts do not share them.
func (u User) Do(do func()) error {
	runtime.LockOSThread()
	ownGroups, err := unix.Getgroups()
	own, capErr := getCapabilities()
	if err := errors.Join(err, capErr); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	theirs := own
	if u.UID != 0 {
		theirs[0].Effective, theirs[1].Effective = 0, 0
	}
	err = setFileIDs(int(u.UID), int(u.GID), u.groups())
	if err == nil {
		err = theirs.set()
	}
	if err == nil {
		do()
	}
	restoreErr := own.set()
	if restoreErr == nil {
		restoreErr = setFileIDs(os.Geteuid(), os.Getegid(), ownGroups)
	}
	if restoreErr != nil {
		panic(fmt.Errorf("take back a thread's own identity: %w", restoreErr))
	}
	runtime.UnlockOSThread()
	if err != nil {
		return fmt.Errorf("act as uid %d: %w", u.UID, err)
	}
	return nil
}

func setFileIDs(uid, gid int, groups []int) error {
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	if err := unix.Setfsgid(gid); err != nil {
		return err
	}
	if err := unix.Setfsuid(uid); err != nil {
		return err
	}
	if now, _ := unix.SetfsuidRetUid(-1); now != uid { // setfsuid itself reports no errors
		return unix.EPERM
	}
	return nil
}

// LeaveKeyring gives the calling thread an empty session keyring, and ties the goroutine to that thread for good.
// A session keyring outlasts a change of uid and an exec, so a user's program would otherwise possess the keys of
// whoever started agentd, and share them with every other user's.
func LeaveKeyring() error {
	runtime.LockOSThread()
	_, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	// These mean that there are no keyrings, or that a filter, which is inherited too, refuses the call.
	if err != nil && !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("leave agentd's session keyring: %w", err)
	}
	return nil
}
