package broker

import (
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/policy"
)

// isPrivate reports whether the policy allows reading a path only if every user may, and the open file is not such.
func (c *call) isPrivate(fd int, path string) bool {
	if c.uid != 0 || !c.policy.NeedsPublic(path) {
		return false
	}
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) != nil || !policy.IsPublic(path, fs.FileMode(stat.Mode).Perm())
}

// checkOpened judges the modes once more, of the file that was opened. It may have replaced the one that was judged.
func (c *call) checkOpened(file opened, p *place, op policy.Op) error {
	if op != policy.Read || p.held || !c.isPrivate(file.fd, p.path) {
		return nil
	}
	if d := c.policy.ReadPrivate(p.path); !d.Allowed {
		return c.refuse(op, p.path, "", d)
	}
	return nil
}
