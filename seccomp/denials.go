package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
)

// Denial refuses some uses of a call, in every sandbox. Policies deny whole calls by name.
type Denial struct {
	// Name says which uses, as in "packet sockets".
	Name, Reason string
	// Cause is set where advice depends on which denial this is.
	Cause policy.Cause
	// Quiet marks what programs try as a matter of course, and do without.
	Quiet bool
	// With, if set, names the call whose verdict these uses share.
	With    string
	Matches []Match
}

// newestCall is the last system call that these tables and the broker's were written for. Any
// later one could be a new way to reach a file, so it fails as it would on an older kernel.
const newestCall = 471

const (
	lastFamily     = unix.AF_MCTP
	btrfs          = 0x94 // its group of ioctls
	bcachefs       = 0xbc // likewise
	f2fs           = 0xf5
	ocfs2          = 'o'
	ceph           = 0x97
	cifs           = 0xcf
	socketTypeMask = 0xf // without SOCK_NONBLOCK and SOCK_CLOEXEC
)

// Denials returns the uses of calls that are refused. Where two match, the first explains.
func Denials() []Denial {
	ip := func(anyOf ...Condition) []Match {
		return append(either(On("socket", Is(0, unix.AF_INET)), anyOf),
			either(On("socket", Is(0, unix.AF_INET6)), anyOf)...)
	}
	var namespaces []Condition
	for _, flag := range []uint64{
		unix.CLONE_NEWUSER, unix.CLONE_NEWNS, unix.CLONE_NEWNET, unix.CLONE_NEWPID,
		unix.CLONE_NEWIPC, unix.CLONE_NEWUTS, unix.CLONE_NEWCGROUP,
	} {
		namespaces = append(namespaces, HasBits(0, flag))
	}
	return []Denial{{
		Name: "new namespaces", With: "unshare",
		Matches: either(On("clone"), namespaces),
	}, {
		Name:    "terminal input",
		Reason:  "It would type into the terminal, where the shell outside reads.",
		Matches: ioctls(unix.TIOCSTI, unix.TIOCLINUX),
	}, {
		Name:    "terminal discipline",
		Reason:  "It would hand the terminal to a network driver in the kernel.",
		Matches: ioctls(unix.TIOCSETD),
	}, {
		Name:   "btrfs subvolumes",
		Reason: "It makes, copies or deletes a whole folder past the file rules.",
		// SNAP_CREATE, SUBVOL_CREATE, SNAP_DESTROY, their V2 forms, SUBVOL_SETFLAGS, and SET_RECEIVED_SUBVOL twice
		Matches: ioctls(iow(btrfs, 1, 4096), iow(btrfs, 14, 4096), iow(btrfs, 15, 4096),
			iow(btrfs, 23, 4096), iow(btrfs, 24, 4096), iow(btrfs, 63, 4096), iow(btrfs, 26, 8),
			iowr(btrfs, 37, 200), iowr(btrfs, 37, 192)),
	}, {
		Name:   "bcachefs subvolumes",
		Reason: "It makes, copies or deletes a whole folder past the file rules.",
		// SUBVOLUME_CREATE, SUBVOLUME_DESTROY and their v2 forms
		Matches: ioctlsOfAnySize(bcachefs, 16, 17, 29, 30),
	}, {
		Name:   "file sealing",
		Reason: "It changes a file for good through a descriptor that is open only for reading.",
		// The last two are FS_IOC_SETVERSION and ext4's own spelling of it.
		Matches: ioctls(unix.FS_IOC_ENABLE_VERITY, unix.FS_IOC_SET_ENCRYPTION_POLICY, iow('v', 2, 8), iow('f', 4, 8)),
	}, {
		Name:    "removing encryption keys",
		Reason:  "It would lock the user's encrypted folders, for every process.",
		Matches: ioctls(unix.FS_IOC_REMOVE_ENCRYPTION_KEY),
	}, {
		Name:   "file system requests",
		Reason: "It changes or makes a file past the file rules.",
		Matches: ioctls(
			ior(f2fs, 18, 8), ior(f2fs, 19, 8), // RELEASE_COMPRESS_BLOCKS and RESERVE_COMPRESS_BLOCKS
			iow(ocfs2, 4, 24),                  // REFLINK
			iow(ceph, 2, 40), iow(ceph, 5, 40), // SET_LAYOUT and SET_LAYOUT_POLICY
			iowr(cifs, 7, 24),    // QUERY_INFO, which also passes changes to the server
			ior(bcachefs, 64, 8), // REINHERIT_ATTRS
		),
	}, {
		Name:    "seccomp listeners",
		Cause:   policy.CauseSecondListener,
		Reason:  "A process could answer its own traps. If an inner sandbox asked for one, turn that off.",
		Matches: []Match{On("seccomp", HasBits(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER))},
	}, {
		Name: "MPTCP sockets", Quiet: true,
		Reason:  "Their further paths are not judged; programs fall back to TCP.",
		Matches: ip(Is(2, unix.IPPROTO_MPTCP)),
	}, {
		Name:    "raw sockets",
		Reason:  "They send packets past the network rules.",
		Matches: ip(masked(1, socketTypeMask, unix.SOCK_RAW), masked(1, socketTypeMask, unix.SOCK_PACKET)),
	}, {
		Name:   "other IP protocols",
		Reason: "The network rules cover TCP and UDP only, so ping and the like are unavailable.",
		Matches: ip(append(allBut(2, unix.IPPROTO_UDP, unix.IPPROTO_IP, unix.IPPROTO_TCP, unix.IPPROTO_UDP),
			masked(1, socketTypeMask, unix.SOCK_SEQPACKET), masked(1, socketTypeMask, unix.SOCK_DCCP))...),
	}, {
		Name: "netlink sockets", Quiet: true,
		Reason: "Only the kinds that list addresses, routes and sockets are available.",
		Matches: either(On("socket", Is(0, unix.AF_NETLINK)),
			allBut(2, unix.NETLINK_SOCK_DIAG, unix.NETLINK_ROUTE, unix.NETLINK_SOCK_DIAG)),
	}, {
		Name:   "other socket families",
		Reason: "Packet, vsock and other such sockets reach past the network rules.",
		Matches: append(either(On("socket"),
			allBut(0, lastFamily, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK)),
			On("socketpair", IsNot(0, unix.AF_UNIX))),
	}}
}

// either returns m once with each of the conditions added.
func either(m Match, anyOf []Condition) (matches []Match) {
	for _, c := range anyOf {
		matches = append(matches, On(m.Call, append(slices.Clone(m.When), c)...))
	}
	return matches
}

func ioctls(requests ...uint32) (matches []Match) {
	for _, r := range requests {
		matches = append(matches, On("ioctl", Is(1, r)))
	}
	return matches
}

func ioctlsOfAnySize(group uint64, numbers ...uint64) (matches []Match) {
	for _, n := range numbers {
		matches = append(matches, On("ioctl", masked(1, 0xffff, group<<8|n)))
	}
	return matches
}

// iow, ior and iowr spell the number of an ioctl that writes size bytes to the kernel, reads them, or does both.
func iow(group, number, size uint32) uint32  { return 1<<30 | size<<16 | group<<8 | number }
func ior(group, number, size uint32) uint32  { return 2<<30 | size<<16 | group<<8 | number }
func iowr(group, number, size uint32) uint32 { return 3<<30 | size<<16 | group<<8 | number }

// allBut returns conditions of which one holds unless the argument is among allowed, none of
// which exceeds last.
func allBut(arg uint, last uint32, allowed ...uint32) []Condition {
	others := []Condition{Exceeds(arg, uint64(last))}
	for v := range last + 1 {
		if !slices.Contains(allowed, v) {
			others = append(others, Is(arg, v))
		}
	}
	return others
}
