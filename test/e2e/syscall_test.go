//go:build e2e

package e2e

import (
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/sysnames"
	"github.com/agentd/agentd/test/internal/harness"
)

// probeCall makes one of the uses of a call named below, or else that call with invalid arguments.
func probeCall(use string) (err error) {
	socket := func(family, kind, protocol int) error {
		_, err := unix.Socket(family, kind, protocol)
		return err
	}
	var errno syscall.Errno
	switch use {
	case "raw":
		return socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_UDP)
	case "packet":
		return socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0)
	case "mptcp":
		return socket(unix.AF_INET6, unix.SOCK_STREAM, unix.IPPROTO_MPTCP)
	case "uevents":
		return socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_KOBJECT_UEVENT)
	case "namespace":
		return unix.Unshare(unix.CLONE_NEWUTS)
	case "cloned-namespace":
		_, err = syscall.ForkExec("/bin/true", []string{"true"},
			&syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUTS}})
	case "keyring":
		_, err = unix.KeyctlGetKeyringID(unix.KEY_SPEC_THREAD_KEYRING, true)
	case "name":
		return unix.Uname(new(unix.Utsname))
	case "clock":
		_, err = unix.Adjtimex(new(unix.Timex)) // only reads
	case "faults":
		_, _, errno = unix.Syscall(unix.SYS_USERFAULTFD, 1, 0, 0) // UFFD_USER_MODE_ONLY
	case "ring":
		_, _, errno = unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(new([120]byte))), 0)
	case "typing", "typing-high": // into a terminal of its own; the kernel ignores a request's upper half
		master, slave, err := openTTY()
		if err != nil {
			return err
		}
		defer master.Close()
		request := uintptr(unix.TIOCSTI)
		if use == "typing-high" {
			request |= 1 << 32
		}
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, slave.Fd(), request, uintptr(unsafe.Pointer(new(byte))))
	case "32-bit":
		return probe32BitCall()
	default:
		number, _ := sysnames.Number(use)
		const bad = ^uintptr(0)
		_, _, errno = unix.Syscall6(uintptr(number), bad, bad, bad, bad, bad, bad)
	}
	if errno != 0 {
		return errno
	}
	return err
}

// probe32BitCall calls getpid as a 32-bit x86 program would.
func probe32BitCall() error {
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE|unix.PROT_EXEC,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	copy(page, "\xb8\x14\x00\x00\x00\xcd\x80\xc3") // mov $20, %eax; int $0x80; ret
	code := &page[0]
	closure := &code
	if result := (*(*func() int32)(unsafe.Pointer(&closure)))(); result < 0 {
		return syscall.Errno(-result)
	}
	return nil
}

// syscallDenials counts the last sandbox's denials by call.
func syscallDenials(c *harness.Case) map[string]uint64 {
	c.Helper()
	counts := map[string]uint64{}
	for _, e := range c.Events(audit.Syscall, audit.Deny, "") {
		counts[e.Target] += e.Count
		if e.Rule == "" || e.Reason == "" || e.Process.Exe != probePath(c) {
			c.Errorf("the denial is not explained: %+v", e)
		}
	}
	return counts
}

// The user is root, for whom these work unconfined.
func TestSyscallUsesAreRefused(t *testing.T) {
	t.Parallel()
	c := harness.NewAs(t, 0)
	calls := map[string]string{
		"raw": "socket", "packet": "socket", "mptcp": "socket", "uevents": "socket", "namespace": "unshare",
		"cloned-namespace": "clone",
		"keyring":          "keyctl", "faults": "userfaultfd", "ring": "io_uring_setup", "typing": "ioctl",
		"typing-high": "ioctl",
	}
	var table []probed
	want := map[string]uint64{}
	for use, call := range calls {
		table = append(table, probed{"call " + use, "EPERM"})
		want[call]++
	}
	expectProbes(c, "", table)
	got := syscallDenials(c)
	for call, count := range want {
		if got[call] != count {
			t.Errorf("%d denials of %s were recorded, want %d", got[call], call, count)
		}
	}
	for i, plain := range probeLines(c.OK(c.Command(probePath(c), probeSteps(table)...))) {
		t.Run(strings.TrimPrefix(table[i].step, "call "), func(t *testing.T) {
			if plain != "ok" {
				t.Skipf("this kernel does not offer it unconfined either: %s", plain)
			}
		})
	}
}

// An ordinary user with invalid arguments could do no harm if one got through. The kernel would
// refuse most too, so it is the event that shows who did.
func TestSyscallTableIsRefused(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	table := []probed{{"call clone3", "ENOSYS"}, {"call openat2", "ENOSYS"}}
	if plain := c.OK(c.Command(probePath(c), probeSteps(table)...)); strings.Contains(plain, "ENOSYS") {
		t.Errorf("unconfined: %q", plain)
	}
	calls := strings.Fields(
		`mount umount2 pivot_root chroot open_tree move_mount mount_setattr fsopen fsconfig fsmount fspick setns
		init_module finit_module delete_module kexec_load kexec_file_load bpf perf_event_open syslog add_key request_key
		open_by_handle_at fanotify_init io_uring_enter io_uring_register
		settimeofday clock_settime clock_adjtime adjtimex
		reboot swapon swapoff acct quotactl quotactl_fd sethostname setdomainname vhangup landlock_restrict_self`)
	for _, call := range calls {
		table = append(table, probed{"call " + call, "EPERM"})
	}
	expectProbes(c, "", table)
	got := syscallDenials(c)
	for _, call := range calls {
		if got[call] != 1 {
			t.Errorf("%d denials of %s were recorded", got[call], call)
		}
	}
}

// What --audit-only waives goes on to the kernel, which for these would be past the baseline.
func TestSyscallsStayAbsentWhenAudited(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	got := c.Allowed("syscalls: {deny: [clone3, openat2]}",
		"exec "+probePath(c)+" 'call clone3' 'call openat2'", "--audit-only")
	if got != "ENOSYS\nENOSYS\n" {
		t.Errorf("got %q", got)
	}
	if r := c.Do(c.Ctl("check", "syscall", "clone3")); r.Status != 1 || !strings.Contains(r.Out, "ENOSYS") {
		t.Errorf("check says %+v", r)
	}
}

func TestSyscallOfAnotherABI(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	if runtime.GOARCH != "amd64" || c.Do(c.Command(probePath(c), "call 32-bit")).Out != "ok\n" {
		t.Skip("this kernel has no 32-bit x86 calls")
	}
	expectProbes(c, "", []probed{{"call 32-bit", "EPERM"}})
	if got := syscallDenials(c); len(got) != 1 {
		t.Errorf("the denials are %v", got)
	}
}

func TestSyscallRulesOfAPolicy(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	compareProbes(c, "", []probed{{"call name", "ok"}, {"call clock", "EPERM"}})
	compareProbes(c, "syscalls: {deny: [uname], allow: [adjtimex, clock_adjtime]}",
		[]probed{{"call name", "EPERM"}, {"call clock", "ok"}})
	c.Denied(audit.Syscall, "uname")
}
