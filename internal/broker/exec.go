package broker

import (
	"bytes"
	"cmp"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/verdict"
	"github.com/agentd/agentd/policy"
)

// exec is the one call that continues although Landlock's grant may be wider, since nobody can
// make it on another's behalf. Whoever changes the name meanwhile gets to run a program that
// Landlock lets them read, which is why commands are a guard rail and not a boundary.
func (c *call) exec(a at, flags int) error {
	const maxInterpreters = 5 // as in the kernel
	var n name
	if err := c.fetch(func(f *fetcher) { n = f.name(a, flags) }); err != nil {
		return err
	}
	end := followUnless(flags&unix.AT_SYMLINK_NOFOLLOW != 0)
	for range maxInterpreters + 1 {
		p, err := c.resolve(n, end)
		switch {
		case err != nil:
			return err
		case !p.exists():
			return unix.ENOENT
		case p.is(unix.S_IFLNK):
			return unix.ELOOP
		case !p.is(unix.S_IFREG):
			return unix.EACCES
		}
		d := c.policy.File(policy.Exec, p.path)
		if d.Allowed && p.path != "" && !c.readable.covers(p.path) {
			d = verdict.Late
		}
		if !d.Allowed || d.Waived {
			c.record(audit.Decided(audit.Exec, "exec", cmp.Or(p.path, "a file in memory"), d))
		}
		if !d.Allowed {
			return unix.EACCES
		}
		if n, end = (name{c.interpreter(&p), unix.AT_FDCWD}), follow; n.text == "" {
			return errContinue
		}
		if n.text[0] != '/' {
			if err := c.fetch(func(f *fetcher) { n.start = f.folder(unix.AT_FDCWD) }); err != nil {
				return err
			}
		}
	}
	return unix.ELOOP
}

// interpreter returns the program that a script's first line names, if it is one.
func (c *call) interpreter(p *place) string {
	fd, err := c.keep(unix.Openat(c.ownFiles, strconv.Itoa(p.fd), unix.O_RDONLY|unix.O_CLOEXEC, 0))
	if err != nil {
		return ""
	}
	n, _ := unix.Pread(fd, c.buf[:256], 0)
	line, isScript := bytes.CutPrefix(c.buf[:max(n, 0)], []byte("#!"))
	if !isScript {
		return ""
	}
	line = bytes.TrimLeft(line, " \t")
	if end := bytes.IndexAny(line, " \t\n\x00"); end >= 0 {
		line = line[:end]
	}
	return string(line)
}
