package broker

import (
	"errors"

	"golang.org/x/sys/unix"
)

// The kernel sets a descriptor aside before it opens anything, so an open that fails for lack of one
// changes nothing. The broker can only install a file that is open already. So it first looks for
// room, and since another thread may take that room, it truncates last, and removes a file made in vain.

// opened is a file that is on its way to the caller.
type opened struct {
	fd int
	// created is the name under which this very open made the file, if it did.
	created *name
}

// openEntry opens a name that holds no symlink, without truncating it.
func (c *call) openEntry(n name, o opening) (opened, error) {
	if o.has(unix.O_CREAT) {
		fd, err := c.keep(o.with(unix.O_EXCL).at(n.start, n.text))
		if err == nil {
			return opened{fd: fd, created: &n}, nil
		}
		if o.has(unix.O_EXCL) || errors.Is(err, unix.EINTR) {
			return opened{}, err
		}
	}
	fd, err := c.keep(o.without(unix.O_TRUNC).at(n.start, n.text))
	return opened{fd: fd}, err
}

// deliver gives the caller a copy of the file, and returns its number there.
func (c *call) deliver(file opened, o opening) (int, error) {
	truncates := false
	if o.has(unix.O_TRUNC) && !o.has(tmpfile) && file.created == nil {
		var err error
		if truncates, err = checkTruncation(file.fd); err != nil {
			return 0, err
		}
	}
	number, err := c.install(file.fd, o.has(unix.O_CLOEXEC))
	switch {
	case err != nil && file.created != nil:
		c.removeCreated(file)
	case err == nil && truncates:
		err = truncateHeld(file.fd, o)
	}
	return number, err
}

// install does not answer the call, though the kernel could in the same step. The caller would then
// run on while the broker still had the file open, and could find a program that it has just
// written busy, or a lock that it has let go still held.
func (c *call) install(fd int, closeOnExec bool) (number int, err error) {
	c.onThisCPU(func() { number, err = c.listener.AddFile(&c.Trap, fd, closeOnExec) })
	return number, err
}

// checkTruncation gives the errors that O_TRUNC would have, and reports whether it has any effect.
func checkTruncation(fd int) (bool, error) {
	var stat unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_SIZE, &stat)
	switch {
	case err != nil:
		return false, err
	case stat.Attributes&unix.STATX_ATTR_APPEND != 0, stat.Size > 0 && cannotShrink(fd):
		return false, unix.EPERM
	}
	return stat.Mode&unix.S_IFMT == unix.S_IFREG, nil
}

func cannotShrink(fd int) bool {
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	return err == nil && seals&unix.F_SEAL_SHRINK != 0
}

// checkWritable asks the file's mode and its mount, not the policy.
func checkWritable(fd int) error {
	return unix.Faccessat2(fd, "", unix.W_OK, unix.AT_EMPTY_PATH|unix.AT_EACCESS)
}

// truncateHeld truncates a file that the caller already holds, so it must not give up at a signal.
func truncateHeld(fd int, o opening) (err error) {
	for {
		if o.opensForWriting() {
			err = unix.Ftruncate(fd, 0)
		} else {
			err = unix.Truncate(linkTo(fd), 0)
		}
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// removeCreated removes a file that was made for an open that then failed, unless somebody uses it.
func (c *call) removeCreated(file opened) {
	p, err := c.resolve(*file.created, inFolder)
	if err != nil || c.lockEntry(&p) != nil || c.look(&p) != nil || !p.exists() {
		return
	}
	var stat unix.Stat_t
	if unix.Fstat(file.fd, &stat) != nil || !sameFile(&stat, &p.stat) || stat.Size != 0 {
		return
	}
	// A lease is refused while anyone else has the file open, and holds up whoever opens it next.
	_, err = unix.FcntlInt(uintptr(file.fd), unix.F_SETLEASE, unix.F_WRLCK)
	if !errors.Is(err, unix.EAGAIN) {
		_ = unix.Unlinkat(p.dir, p.entry, 0) // at worst an empty file stays
	}
}
