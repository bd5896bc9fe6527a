package broker

import (
	"cmp"
	"errors"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/policy"
)

const (
	tmpfile = unix.O_TMPFILE &^ unix.O_DIRECTORY
	// open ignores other flags, and openat2 would not.
	openFlags = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_NOCTTY | unix.O_TRUNC | unix.O_APPEND |
		unix.O_NONBLOCK | unix.O_SYNC | unix.O_ASYNC | unix.O_DIRECT | unix.O_DIRECTORY | unix.O_NOFOLLOW |
		unix.O_NOATIME | unix.O_CLOEXEC | tmpfile
)

// opening is the arguments of an open.
type opening struct {
	flags int
	mode  uint32
}

func (o opening) has(flag int) bool { return o.flags&flag != 0 }

func (o opening) with(flag int) opening { return opening{o.flags | flag, o.mode} }

func (o opening) without(flag int) opening { return opening{o.flags &^ flag, o.mode} }

func (o opening) opensForWriting() bool {
	access := o.flags & unix.O_ACCMODE
	return access == unix.O_WRONLY || access == unix.O_RDWR
}

// onlyTruncates is O_TRUNC without access for writing, which Linux honours.
func (o opening) onlyTruncates() bool { return o.has(unix.O_TRUNC) && !o.opensForWriting() }

func (o opening) reads() bool { return o.flags&unix.O_ACCMODE != unix.O_WRONLY }

func (o opening) writes() bool { return o.has(unix.O_ACCMODE | unix.O_TRUNC) }

// changesContent reports whether a file that is there already could be changed.
func (o opening) changesContent() bool {
	onlyCreates := o.has(unix.O_CREAT) && o.has(unix.O_EXCL)
	return o.writes() && !o.has(tmpfile) && !onlyCreates
}

func (o opening) lastLink() lastLink {
	switch {
	case !o.has(unix.O_CREAT):
		return followUnless(o.has(unix.O_NOFOLLOW))
	case o.has(unix.O_NOFOLLOW | unix.O_EXCL):
		return asEntry
	}
	return toCreate
}

// at opens without following any symlink, and without taking a terminal as the broker's own.
func (o opening) at(dir int, entry string) (int, error) {
	if !o.has(unix.O_CREAT | tmpfile) {
		o.mode = 0
	}
	return openNoLinks(dir, entry, o.flags|unix.O_CLOEXEC|unix.O_NOCTTY, o.mode)
}

// open handles open, openat and creat.
func (c *call) open(a at, flags int, mode uint32) (int, error) {
	if flags&unix.O_PATH != 0 {
		return 0, errContinue // it opens nothing, and ignores the flags that would
	}
	o := opening{flags & openFlags, mode & 0o7777}
	if o.has(tmpfile) && !o.has(unix.O_ACCMODE) {
		return 0, unix.EINVAL
	}
	onlyReads := !o.writes() && !o.has(unix.O_CREAT)
	var n name
	err := c.fetchUnconfirmed(func(f *fetcher) {
		if !onlyReads {
			f.caller()
		}
		n = f.nameFromHere(a)
	})
	// A direct read changes and records nothing before its descriptor is installed, which confirms it too.
	if !onlyReads {
		err = cmp.Or(c.confirm(), err)
	}
	if err == nil && !onlyReads {
		if err := c.leaveToKernel(n, o); err != nil {
			return 0, err
		}
	}
	if err == nil && !onlyReads || errors.Is(err, unix.EBADF) {
		err = cmp.Or(c.checkRoom(), err)
	}
	if err == nil && o.has(unix.O_CREAT|tmpfile) {
		err = c.adoptUmask()
	}
	if err != nil {
		return 0, err
	}
	number, err := c.openName(n, o, onlyReads && !c.hidden)
	// A read changes nothing, so its room matters only for which error comes first.
	if onlyReads && err != nil && !errors.Is(err, errContinue) && errors.Is(c.checkRoom(), unix.EMFILE) {
		return 0, unix.EMFILE
	}
	return number, err
}

// openName judges an open and makes it. kernelMayRead says that it only reads, and that Landlock lets
// no more be read than the policy does, which is so unless files are hidden.
func (c *call) openName(n name, o opening, kernelMayRead bool) (int, error) {
	if !kernelMayRead {
		if number, err := c.openDirectly(n, o); !errors.Is(err, errIndirect) {
			return number, err
		}
	}
	if err := c.confirm(); err != nil {
		return 0, err
	}
	p, err := c.resolve(n, o.lastLink())
	if _, outsider := errors.AsType[outsiderError](err); outsider && kernelMayRead {
		return 0, errContinue
	}
	if p.stray && o.heldAlready(&p) {
		err = nil
	}
	if p.stray && err != nil && !o.writes() {
		return 0, strayError{p.path, policy.Read}
	}
	var g guard
	if err == nil && !o.has(tmpfile) && (o.writes() || o.has(unix.O_CREAT) && !p.exists()) {
		g, err = c.guardWriting(&p)
	}
	if err == nil && g.judgesContent() {
		return c.stage(&p, o, g)
	}
	if err == nil && o.changesContent() {
		err = c.holdName(&p)
	}
	if err != nil {
		return 0, err
	}
	if err := o.check(&p); err != nil {
		return 0, err
	}
	op, d, err := c.judgeOpen(&p, &o)
	if err != nil {
		return 0, err
	}
	// Landlock allows writing to the allowed devices, and to pipes, which have no path.
	isDevice := c.writable.Covers(p.path) && (p.is(unix.S_IFCHR) || p.is(unix.S_IFBLK))
	isPipe := p.path == "" && p.is(unix.S_IFIFO)
	writesStream := o.opensForWriting() && (isDevice || isPipe)
	if writesStream && !c.kernelWritesRealFiles() {
		return 0, errContinue
	}
	// A single file that is an allowed root may have been replaced since. For a FIFO see mayWaitInKernel.
	replaceable := c.readable[p.path] && p.is(unix.S_IFREG)
	if kernelMayRead && c.readable.Covers(p.path) && !replaceable && !p.stray && !p.is(unix.S_IFIFO) {
		_ = c.report(nil, op, p.path, "", d)
		return 0, errContinue
	}
	if err := c.checkTerminal(op, &p, o); err != nil {
		return 0, err
	}
	if o.changesContent() && !o.heldAlready(&p) {
		if err := c.ownForWriting(&p, wholeFile); err != nil { // also for O_TRUNC, since the open may yet fail
			return 0, err
		}
	}
	file, err := c.openPlace(&p, o)
	if err == nil && o.changesContent() {
		err = c.checkHeld(file, &p)
	}
	if err == nil {
		err = c.checkOpened(file, &p, op)
	}
	if err != nil {
		return 0, err
	}
	number, err := c.deliver(file, o)
	if writesStream { // which changes no file
		return number, err
	}
	return number, c.report(err, op, p.path, "", d)
}

var errIndirect = errors.New("the name must be resolved first")

// openDirectly is the short way for most opens: a name without symlinks spells its own resolved
// path, so if that has every right the flags could need, one call resolves and opens it.
func (c *call) openDirectly(n name, o opening) (int, error) {
	needsModeCheck := c.uid == 0 && o.has(unix.O_CREAT) && o.mode&^0o777 != 0
	target, op := c.plainPath(n), policy.Read
	changesOld := o.changesContent() && !o.has(unix.O_CREAT)
	if target == "" || o.has(tmpfile) || o.onlyTruncates() || changesOld || needsModeCheck {
		return 0, errIndirect
	}
	if o.writes() || o.has(unix.O_CREAT) {
		op = policy.Write
	}
	d, allowed := c.judgeDirectly(op, target, o)
	if !allowed {
		return 0, errIndirect
	}
	file, err := c.openPlain(n, target, o)
	if errors.Is(err, unix.ELOOP) || err == nil && c.guardProc(file.fd, target) != nil {
		return 0, errIndirect
	}
	if err != nil {
		return 0, err
	}
	if op == policy.Read && c.isPrivate(file.fd, target) {
		return 0, errIndirect
	}
	number, err := c.deliver(file, o)
	return number, c.report(err, op, target, "", d)
}

func (c *call) openPlain(n name, target string, o opening) (opened, error) {
	if len(c.policy.View().Drafted) > 0 && c.policy.Drafted(target) {
		if strings.HasSuffix(n.text, "/") || strings.HasSuffix(n.text, "/.") { // which target no longer shows
			return opened{}, errIndirect
		}
		return c.createInDraft(target, o)
	}
	attempt := o
	if o.changesContent() { // a file that is there may have other names
		attempt = o.with(unix.O_EXCL)
	}
	file, err := c.openEntry(n, attempt)
	if attempt != o && err != nil && !errors.Is(err, unix.EINTR) {
		return opened{}, errIndirect
	}
	return file, err
}

// plainPath returns the path that a name has if there is no symlink in it, or "" if that cannot quickly be told.
func (c *call) plainPath(n name) string {
	switch {
	case hasDotDot(n.text):
		return ""
	case n.text[0] == '/':
		return path.Clean(n.text)
	}
	if start := c.pathOfStart(n); start != "" {
		return path.Join(start, n.text)
	}
	return ""
}

// judgeDirectly leaves whatever is not plainly allowed to judgeOpen.
func (c *call) judgeDirectly(op policy.Op, target string, o opening) (d policy.Decision, allowed bool) {
	switch {
	case strings.HasPrefix(target, "/dev/") || strings.HasPrefix(target, "/proc/") || c.isMirrored(target):
		return d, false
	case c.policy.Covered(target): // its mount has to be checked first
		return d, false
	case op == policy.Read && !c.policy.AuditOnly && !c.policy.Audits(op): // no event will name the rule
		return d, c.policy.MayRead(target)
	case op == policy.Write && (c.policy.AuditOnly || c.policy.Guard(target).Guarded != policy.Unguarded):
		return d, false
	}
	d = c.policy.File(op, target) // whatever may be written may be read
	return d, d.Allowed && (!o.has(unix.O_TRUNC) || c.policy.File(policy.Delete, target).Allowed)
}

// check returns the errors that the kernel gives before it asks for permission.
func (o opening) check(p *place) error {
	switch creates := o.has(unix.O_CREAT); {
	case creates && strings.HasSuffix(p.entry, "/") && !p.isDots():
		return unix.EISDIR
	case !p.exists() && !creates:
		return unix.ENOENT
	case !p.exists():
		return nil
	case creates && o.has(unix.O_EXCL):
		return unix.EEXIST
	case o.has(unix.O_DIRECTORY) && !p.is(unix.S_IFDIR):
		return unix.ENOTDIR
	case p.is(unix.S_IFLNK):
		return unix.ELOOP
	case p.is(unix.S_IFDIR) && (creates || o.writes()) && !o.has(tmpfile):
		return unix.EISDIR
	}
	return nil
}

// judgeOpen asks the policy, and records a refusal. It also takes the flags out of o that are harmless now, but would
// not be if the file came or went before it is opened.
func (c *call) judgeOpen(p *place, o *opening) (op policy.Op, d policy.Decision, err error) {
	op = policy.Read
	if o.writes() || !p.exists() {
		op = policy.Write
	}
	if o.has(tmpfile) {
		p.path = join(p.path, "#") // the kernel calls it # and its inode's number
	}
	d = c.policy.File(op, p.path)
	if op == policy.Read && c.isPrivate(p.fd, p.path) {
		d = c.policy.ReadPrivate(p.path)
	}
	if d.Unlisted() && o.heldAlready(p) {
		o.flags &^= unix.O_CREAT
		return op, verdict.Held, nil
	}
	if !d.Allowed {
		return op, d, c.refuse(op, p.path, "", d)
	}
	if shorten := c.policy.File(policy.Delete, p.path); o.has(unix.O_TRUNC) && !shorten.Allowed {
		o.flags &^= unix.O_TRUNC
		if p.is(unix.S_IFREG) {
			return op, d, c.refuse(policy.Delete, p.path, audit.Truncate, shorten)
		}
	} else if o.has(unix.O_TRUNC) && shorten.Waived && !d.Waived && p.is(unix.S_IFREG) {
		c.record(verdict.File(policy.Delete, p.path, audit.Truncate, shorten))
	}
	if op == policy.Read && !c.policy.File(policy.Write, p.path).Allowed {
		o.flags &^= unix.O_CREAT
	}
	if o.has(unix.O_CREAT | tmpfile) {
		err = c.checkMode(p.path, o.mode)
	}
	return op, d, err
}

// heldAlready reports whether the caller has the file open with all the access that it asks for.
// That is /dev/stdout when the output goes to a file that the policy does not mention.
func (o opening) heldAlready(p *place) bool {
	if !p.held || p.is(unix.S_IFDIR) {
		return false
	}
	flags, err := unix.FcntlInt(uintptr(p.fd), unix.F_GETFL, 0)
	access := flags & (unix.O_ACCMODE | unix.O_PATH)
	canRead := access == unix.O_RDONLY || access == unix.O_RDWR
	canWrite := access == unix.O_WRONLY || access == unix.O_RDWR
	return err == nil && (canRead || !o.reads()) && (canWrite || !o.writes())
}

func (c *call) openPlace(p *place, o opening) (opened, error) {
	if o.onlyTruncates() && p.exists() {
		if err := checkWritable(p.fd); err != nil {
			return opened{}, err
		}
	}
	c.allowTracing(c.trustsMounts() && c.isOwn(p.path))
	switch {
	case p.is(unix.S_IFCHR) && p.stat.Rdev == unix.Mkdev(5, 0):
		fd, err := c.openTerminal(o)
		return opened{fd: fd}, err
	// A cover's mount can go at any moment, and its name would then lead to the real file.
	case p.dir == noFD, p.exists() && !o.writes() && c.policy.Covered(p.path):
		flags := o.flags&^(unix.O_NOFOLLOW|unix.O_TRUNC) | unix.O_CLOEXEC | unix.O_NOCTTY
		fd, err := c.keep(unix.Openat(c.ownFiles, strconv.Itoa(p.fd), flags, o.mode))
		return opened{fd: fd}, err
	case p.entry == "..", p.entry == "../": // the folder that was judged, wherever p.dir is by now
		return c.openEntry(name{".", p.fd}, o)
	}
	return c.openEntry(name{p.entry, p.dir}, o)
}

// openTerminal opens what /dev/tty means to the caller.
func (c *call) openTerminal(o opening) (int, error) {
	device, err := proc.Stat(int(c.Thread), proc.StatTerminal)
	if err != nil || device == 0 {
		return 0, unix.ENXIO
	}
	if unix.Major(device) == ptsMajor {
		if fd, err := c.keep(o.at(unix.AT_FDCWD, "/dev/pts/"+strconv.Itoa(int(unix.Minor(device))))); err == nil {
			return fd, nil
		}
	}
	for number := range 3 { // a console, or under sudo another user's terminal
		var fd int
		var stat unix.Stat_t
		if c.fetch(func(f *fetcher) { fd = f.file(number) }) == nil && unix.Fstat(fd, &stat) == nil &&
			stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == device {
			return fd, nil
		}
	}
	return 0, unix.ENXIO
}
