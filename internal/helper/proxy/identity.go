package proxy

import (
	"cmp"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/agentd/agentd/internal/helper"
	"github.com/agentd/agentd/internal/linux/proc"
)

// dropPrivilege gives every thread the user's rights over files, and no capability. As with a broker,
// the real and saved uids are not the user's, who could otherwise stop the proxy or set its limits.
func dropPrivilege(c Config) error {
	helper.ShowName()
	groups := make([]int, len(c.Groups))
	for i, g := range c.Groups {
		groups[i] = int(g)
	}
	gid := int(c.GID)
	if err := cmp.Or(syscall.Setgroups(groups), syscall.Setresgid(gid, gid, gid), syscall.Setresuid(int(c.Own), int(c.UID), int(c.Own))); err != nil {
		return err
	}
	header, none := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if _, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0); errno != 0 {
		return errno
	}
	if _, _, errno := psx.Syscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	// Nobody reads its memory, and neither it nor its commands leave a core.
	return cmp.Or(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}))
}

// fetcherName is the argv[0] under which the proxy's program starts a credential's command.
const fetcherName = "agentd-credential"

// becomeCommand executes a command as the user alone. With the proxy's real uid it could signal brokers.
func becomeCommand(args []string) error {
	if len(args) == 0 {
		return unix.EINVAL
	}
	user := os.Geteuid()
	if err := cmp.Or(syscall.Setresuid(user, user, user), proc.LeaveKeyring()); err != nil {
		return err
	}
	return syscall.Exec(args[0], args, os.Environ())
}
