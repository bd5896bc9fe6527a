package broker

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/wording"
	"github.com/agentd/agentd/policy"
)

func (c *call) truncate() (int, error) {
	p, err := subject{at: at{cwd, 0}}.find(c, nil)
	if err != nil {
		return 0, err
	} else if p.is(unix.S_IFDIR) {
		return 0, unix.EISDIR
	}
	d := c.policy.File(policy.Delete, p.path)
	if !d.Allowed {
		return 0, c.refuse(policy.Delete, p.path, wording.Truncate, d)
	}
	return 0, c.done(unix.Truncate(p.link(), int64(c.Args[1])), policy.Write, p.path, wording.Truncate, d)
}

func (c *call) ftruncate() (int, error) {
	size := int64(c.Args[1])
	return 0, c.shorten(func(fd int, mayShorten bool) error {
		if mayShorten {
			return unix.Ftruncate(fd, size)
		}
		// Databases size their files this way. fallocate grows one, and can never shrink it.
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil || size == stat.Size {
			return err
		} else if size < stat.Size {
			return errShortens
		}
		return unix.Fallocate(fd, 0, size-1, 1)
	})
}

// collapse is the mode of fallocate that cuts a range out of a file.
func (c *call) collapse() (int, error) {
	return 0, c.shorten(func(fd int, mayShorten bool) error {
		if !mayShorten {
			return errShortens
		}
		return unix.Fallocate(fd, uint32(c.Args[1]), int64(c.Args[2]), int64(c.Args[3]))
	})
}

var errShortens = errors.New("the file would get shorter")

// shorten acts on a file that is open for writing, and so was allowed to be or came from outside.
// Only files.no_delete has a say in that.
func (c *call) shorten(do func(fd int, mayShorten bool) error) error {
	p, err := subject{at: at{0, itself}}.find(c, nil)
	if err != nil {
		return err
	}
	d := c.policy.File(policy.Delete, p.path)
	if err = do(p.fd, d.Allowed || !c.policy.File(policy.Write, p.path).Allowed); errors.Is(err, errShortens) {
		return c.refuse(policy.Delete, p.path, wording.Truncate, d)
	}
	return err
}
