package broker

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

func (c *call) truncate() (int, error) {
	p, err := byName.find(c)
	var g guard
	if err == nil {
		g, err = c.guardWriting(&p)
	}
	if err == nil && g.judgesContent() && !p.is(unix.S_IFDIR) {
		return 0, c.refuseGuarded(errGuarded, policy.Delete, &p, audit.Truncate, g)
	}
	if err == nil {
		err = c.holdName(&p)
	}
	switch {
	case err != nil:
		return 0, err
	case !p.exists():
		return 0, unix.ENOENT
	case p.is(unix.S_IFDIR):
		return 0, unix.EISDIR
	}
	d := c.policy.File(policy.Delete, p.path)
	if !d.Allowed {
		return 0, c.refuse(policy.Delete, p.path, audit.Truncate, d)
	}
	size := int64(c.Args[1])
	if checkWritable(p.fd) == nil { // or that error comes first
		if err := c.checkSize(&p, size); err != nil {
			return 0, err
		}
	}
	if size < 0 {
		return 0, unix.EINVAL
	}
	if err := c.ownForWriting(&p, size); err != nil {
		return 0, err
	}
	return 0, c.report(unix.Truncate(p.link(), size), policy.Write, p.path, audit.Truncate, d)
}

func (c *call) ftruncate() (int, error) {
	size := int64(c.Args[1])
	return 0, c.shorten(func(p *place, mayShorten bool) error {
		flags, err := unix.FcntlInt(uintptr(p.fd), unix.F_GETFL, 0)
		if err != nil {
			return err
		}
		if size < 0 || !p.is(unix.S_IFREG) || !(opening{flags: flags}).opensForWriting() {
			return unix.Ftruncate(p.fd, size) // for its error
		}
		switch err := c.checkSize(p, size); {
		case err != nil:
			return err
		case mayShorten:
			return unix.Ftruncate(p.fd, size)
		case size == p.stat.Size:
			return nil
		case size < p.stat.Size:
			return errShortens
		}
		// Databases size their files this way. fallocate grows one, and can never shrink it.
		return unix.Fallocate(p.fd, 0, size-1, 1)
	})
}

// collapse is the mode of fallocate that cuts a range out of a file.
func (c *call) collapse() (int, error) {
	return 0, c.shorten(func(p *place, mayShorten bool) error {
		if !mayShorten {
			return errShortens
		}
		return unix.Fallocate(p.fd, uint32(c.Args[1]), int64(c.Args[2]), int64(c.Args[3]))
	})
}

var errShortens = errors.New("the file would get shorter")

// shorten acts on a file that is open for writing, and so was allowed to be or came from outside.
// Only files.no_delete has a say in that.
func (c *call) shorten(do func(p *place, mayShorten bool) error) error {
	p, err := byFD.find(c)
	if err != nil {
		return err
	}
	d := c.policy.File(policy.Delete, p.path)
	err = do(&p, d.Allowed || !c.policy.File(policy.Write, p.path).Allowed)
	if errors.Is(err, errShortens) {
		return c.refuse(policy.Delete, p.path, audit.Truncate, d)
	}
	return err
}
