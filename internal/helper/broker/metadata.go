package broker

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/linux/identity"
	"github.com/agentd/agentd/policy"
)

// subject says how a call names the file whose metadata it changes.
type subject struct {
	at
	noFollow bool
	flags    int // the argument that holds AT_ flags, or 0 if there is none
	// isAlready, if set, reports whether a file is as the call would leave it.
	isAlready func(*unix.Stat_t) bool
}

// The usual subjects: a name or a descriptor in the first argument.
var (
	byName = subject{at: at{cwd, 0}}
	byFD   = subject{at: at{0, itself}}
)

// fetch returns the subject's name, and lets more fetch the call's other arguments.
func (s subject) fetch(c *call, more func(*fetcher)) (n name, end lastLink, err error) {
	flags := 0
	if s.flags != 0 {
		flags = c.int(s.flags)
	}
	if flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return n, end, unix.EINVAL
	}
	err = c.fetchQuickly(func(f *fetcher) {
		if s.name == itself {
			n.start = f.file(c.int(s.dir))
		} else {
			f.caller()
			n = f.name(s.at, flags)
		}
		if more != nil {
			more(f)
		}
	})
	return n, followUnless(s.noFollow || flags&unix.AT_SYMLINK_NOFOLLOW != 0), err
}

// find fetches and resolves the subject.
func (s subject) find(c *call) (place, error) {
	n, end, err := s.fetch(c, nil)
	if err != nil {
		return place{}, err
	}
	return c.resolveExisting(n, end)
}

// change judges and performs one change of metadata.
func (s subject) change(c *call, what audit.Action, more func(*fetcher), do func(*place) error) (int, error) {
	n, end, err := s.fetch(c, more)
	if err != nil {
		return 0, err
	}
	recorded := false
	if s.name == itself {
		flags, err := unix.FcntlInt(uintptr(n.start), unix.F_GETFL, 0)
		if err != nil || flags&unix.O_PATH != 0 {
			return 0, unix.EBADF
		}
		recorded = flags&unix.O_ACCMODE != unix.O_RDONLY // as a write, when it was opened
	}
	if recorded && what == audit.Times && c.inOpenCover(n.start) { // as for each file that is unpacked
		return 0, do(&place{fd: n.start})
	}
	p, err := c.resolveExisting(n, end)
	if err != nil {
		return 0, err
	}
	d := c.policy.File(policy.Write, p.path)
	if d.Allowed && what != audit.Times && c.isSharedDevice(&p) {
		d = verdict.SharedDevice
	}
	if d.Allowed && what != audit.Times {
		d = c.judgeTerminal(policy.Write, &p, d)
	}
	if !d.Allowed {
		return 0, c.refuse(policy.Write, p.path, what, d)
	}
	if !recorded && what != audit.Times {
		if err := s.own(c, &p); err != nil {
			return 0, err
		}
	}
	if recorded && !d.Waived {
		return 0, do(&p)
	}
	return 0, c.report(do(&p), policy.Write, p.path, what, d)
}

// own keeps a change from reaching the file's other names; see links.go.
func (s subject) own(c *call, p *place) error {
	if !p.is(unix.S_IFREG) {
		return nil
	}
	err := c.holdName(p)
	switch {
	case err != nil:
		return err
	case !p.exists():
		return unix.ENOENT
	case s.isAlready != nil && s.isAlready(&p.stat):
		return nil
	}
	return c.ownContent(p, wholeFile)
}

func (s subject) chmod(mode int) handler {
	return func(c *call) (int, error) {
		s := s
		s.isAlready = func(stat *unix.Stat_t) bool { return stat.Mode&0o7777 == c.mode(mode)&0o7777 }
		return s.change(c, audit.Mode, nil, func(p *place) error {
			if p.is(unix.S_IFLNK) {
				return unix.EOPNOTSUPP
			}
			if !p.is(unix.S_IFDIR) {
				if err := c.checkMode(p.path, c.mode(mode)); err != nil {
					return err
				}
			}
			if s.name == itself {
				return unix.Fchmod(p.fd, c.mode(mode))
			}
			return unix.Chmod(p.link(), c.mode(mode))
		})
	}
}

func (s subject) chown(owner int) handler {
	return func(c *call) (int, error) {
		user, group, err := c.hostIDs(uint32(c.int(owner)), uint32(c.int(owner+1)))
		if err != nil {
			return 0, err
		}
		keeps := func(wanted, id uint32) bool { return wanted == unchanged || wanted == id }
		s := s
		s.isAlready = func(stat *unix.Stat_t) bool {
			losesBits := stat.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 // at any chown
			return keeps(user, stat.Uid) && keeps(group, stat.Gid) && !losesBits
		}
		return s.change(c, audit.Owner, nil, func(p *place) error {
			if group == identity.ProcGroup { // which the broker is in, and its caller is not
				return unix.EPERM
			}
			return unix.Fchownat(p.fd, "", int(int32(user)), int(int32(group)), unix.AT_EMPTY_PATH)
		})
	}
}

// timeUnit is the finest unit of a call's times, in nanoseconds.
type timeUnit int64

const (
	nanoseconds  timeUnit = 1
	microseconds timeUnit = 1e3
	seconds      timeUnit = 1e9
)

func (s subject) setTimes(arg int, unit timeUnit) handler {
	return func(c *call) (int, error) {
		s := s
		if s.dir != cwd && c.Args[s.name] == 0 && c.int(s.dir) != unix.AT_FDCWD { // futimens
			s.name = itself
			if s.flags != 0 && c.int(s.flags) != 0 {
				return 0, unix.EINVAL
			}
		}
		var times []unix.Timespec // nil means the present time
		return s.change(c, audit.Times, func(f *fetcher) {
			if c.Args[arg] != 0 {
				times = fetchTimes(f, c.Args[arg], unit)
			}
		}, func(p *place) error { return unix.UtimesNanoAt(p.fd, "", times, unix.AT_EMPTY_PATH) })
	}
}

func fetchTimes(f *fetcher, address uint64, unit timeUnit) []unix.Timespec {
	var times [2]unix.Timespec
	if unit == seconds {
		var whole [2]int64
		f.read(address, memory(&whole))
		return []unix.Timespec{{Sec: whole[0]}, {Sec: whole[1]}}
	}
	f.read(address, memory(&times))
	if unit == microseconds {
		for i, t := range times {
			if t.Nsec < 0 || t.Nsec >= 1e6 {
				f.fail(unix.EINVAL)
			}
			times[i].Nsec *= int64(unit)
		}
	}
	return times[:]
}

// xattrArgs is struct xattr_args.
type xattrArgs struct {
	value       uint64
	size, flags uint32
}

func xattrInRegisters(f *fetcher) xattrArgs {
	return xattrArgs{f.Args[2], uint32(min(f.Args[3], 1<<31)), uint32(f.Args[4])}
}

func xattrInMemory(f *fetcher) (args xattrArgs) {
	const size = uint64(unsafe.Sizeof(args))
	if f.Args[5] < size {
		f.fail(unix.EINVAL)
	}
	copy(memory(&args), f.bytes(f.Args[4], f.Args[5], size, unix.E2BIG))
	return args
}

func (s subject) setXattr(name int, fetchArgs func(*fetcher) xattrArgs) handler {
	const maxValue = 64 << 10
	return func(c *call) (int, error) {
		var key string
		var value []byte
		var args xattrArgs
		return s.change(c, audit.ExtendedAttribute, func(f *fetcher) {
			key, args = f.string(c.Args[name]), fetchArgs(f)
			value = f.bytes(args.value, uint64(args.size), maxValue, unix.E2BIG)
			f.fail(c.translateACL(key, value))
		}, func(p *place) error { return unix.Setxattr(p.link(), key, value, int(args.flags)) })
	}
}

func (s subject) removeXattr(name int) handler {
	return func(c *call) (int, error) {
		var key string
		return s.change(c, audit.ExtendedAttribute, func(f *fetcher) { key = f.string(c.Args[name]) },
			func(p *place) error { return unix.Removexattr(p.link(), key) })
	}
}

// setAttributes is file_setattr.
func (s subject) setAttributes(c *call) (int, error) {
	var attributes [4096]byte
	size := c.Args[3]
	fetch := func(f *fetcher) { copy(attributes[:], f.bytes(c.Args[2], size, 4096, unix.E2BIG)) }
	return s.change(c, audit.Attributes, fetch, func(p *place) error {
		link, dir := append([]byte(p.link()), 0), unix.AT_FDCWD
		return errorOf(unix.Syscall6(unix.SYS_FILE_SETATTR, uintptr(dir), uintptr(unsafe.Pointer(&link[0])),
			uintptr(unsafe.Pointer(&attributes)), uintptr(size), 0, 0))
	})
}

// ioctl handles a request whose argument is size bytes for the kernel to read.
func (s subject) ioctl(size int) handler {
	return func(c *call) (int, error) {
		var arg [32]byte
		fetch := func(f *fetcher) { f.read(c.Args[2], arg[:size]) }
		return s.change(c, audit.Attributes, fetch, func(p *place) error {
			if !p.is(unix.S_IFREG) && !p.is(unix.S_IFDIR) {
				return unix.ENOTTY // a driver could take the number for one of its own
			}
			request := uintptr(uint32(c.Args[1]))
			return errorOf(unix.Syscall(unix.SYS_IOCTL, uintptr(p.fd), request, uintptr(unsafe.Pointer(&arg))))
		})
	}
}
