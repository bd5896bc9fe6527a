package broker

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// The rights in a scratch folder, a cache or a draft are for the view's own files. Such a name can also lead to the
// host's: if the folder is removed outside, its mount goes with it, and a descriptor can come from outside the view.

// strayError refuses a file of the host's at a path that the view covers, or one that has no path.
type strayError struct {
	path string
	op   policy.Op
}

func (e strayError) Error() string { return e.path + " is not the sandbox's own" }

// ownMounts returns the scratch folders, the caches and the drafted folders.
func ownMounts(view policy.View) []string {
	folders := slices.Clone(view.Drafted)
	for _, cover := range view.Covers {
		if cover.Kind != policy.FilesSetting {
			folders = append(folders, cover.Path)
		}
	}
	return folders
}

// holdCovers notes the view's own mounts. Each stays open, so that no other gets its number.
func (b *broker) holdCovers() {
	b.coverMounts, b.drafts = map[uint64]string{}, map[string]int{}
	for _, folder := range b.ownMounts {
		fd, err := openNoLinks(unix.AT_FDCWD, folder, pathOnly|unix.O_DIRECTORY, 0)
		if err != nil {
			continue
		}
		id, isRoot := proc.MountOf(fd, "")
		if isRoot {
			b.coverMounts[id] = folder
		}
		if isRoot && b.rules.Load().policy.Drafted(folder) {
			b.drafts[folder] = fd
		}
	}
}

// checkCover looks at the file that a name has led to, or at its folder if there is none.
func (c *call) checkCover(p *place) error {
	if isUnreachable(p.path) {
		return p.markStray(p.fd)
	}
	if p.path == "" || !c.policy.OnOwnMount(p.path) {
		return nil
	}
	fd := p.fd
	if !p.exists() {
		fd = p.dir
	}
	id, _ := proc.MountOf(fd, "")
	if c.coverMounts[id] != "" {
		return nil
	}
	// The copy of a setting is mounted anew whenever the real one is saved.
	for name := p.path; c.policy.OnOwnMount(name); name = path.Dir(name) {
		if now, isRoot := proc.MountOf(unix.AT_FDCWD, name); isRoot && now == id {
			return nil
		}
	}
	return p.markStray(fd)
}

func (p *place) markStray(fd int) error {
	p.stray = true
	// What the sandbox was given for writing, such as its output, it may go on changing.
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY {
		return nil
	}
	return strayError{p.path, policy.Write}
}

func (c *call) refuseStray(e strayError) error {
	if isUnreachable(e.path) {
		return c.refuse(e.op, e.path, "", verdict.Unreachable)
	}
	return c.refuse(e.op, e.path, "", verdict.Stray)
}

// inOpenCover reports whether a file is in a cover where Landlock allows all writing. So does the policy then, and the
// file's path, which is slow to find, decides nothing. Nor does it for the times of a drafted file that is open for
// writing, which any write would set.
func (c *call) inOpenCover(fd int) bool {
	if len(c.coverMounts) == 0 {
		return false
	}
	id, _ := proc.MountOf(fd, "")
	_, isDraft := c.drafts[c.coverMounts[id]]
	return isDraft || c.writable[c.coverMounts[id]]
}

// createInDraft is openDirectly for a new file at an allowed path. It starts from the draft's own top and stays on
// that mount, so that needs no check afterwards.
func (c *call) createInDraft(target string, o opening) (opened, error) {
	for top, dir := range c.drafts {
		rest, inside := strings.CutPrefix(target, top+"/")
		if !inside || !o.has(unix.O_CREAT) {
			continue
		}
		how := unix.OpenHow{
			Flags: uint64(o.flags | unix.O_EXCL | unix.O_CLOEXEC | unix.O_NOCTTY), Mode: uint64(o.mode),
			Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
		}
		if fd, err := c.keep(unix.Openat2(dir, rest, &how)); err == nil {
			return opened{fd: fd, created: &name{rest, dir}}, nil
		}
	}
	return opened{}, errIndirect
}

// kernelWritesRealFiles reports whether an open that continues could be raced to a file of the host's, which may have
// other names. That is so only after a change of the rules, since the start then lets Landlock allow no writing there.
func (c *call) kernelWritesRealFiles() bool {
	return slices.ContainsFunc(c.policy.View().Real, func(r policy.Real) bool {
		return r.Writable && c.writable.Covers(glob.LiteralPrefix(r.Pattern))
	})
}

// leaveToKernel records an open for writing, and returns errContinue, if it plainly leads into a cover where Landlock
// allows all that the policy does. That is safe whatever the name becomes meanwhile, and it spares handing over a
// descriptor, which is most of what an open costs. It returns nil for an open that the broker has to make.
func (c *call) leaveToKernel(n name, o opening) error {
	if len(c.coverMounts) == 0 || !o.opensForWriting() || o.has(tmpfile) {
		return nil
	}
	target := c.plainPath(n)
	if !c.writable.Covers(target) || !c.policy.Covered(target) || c.kernelWritesRealFiles() {
		return nil
	}
	// Only a symlink could lead elsewhere.
	fd, err := openNoLinks(n.start, n.text, pathOnly, 0)
	if err == nil {
		unix.Close(fd)
	}
	opens := err == nil && !o.has(unix.O_EXCL)
	makes := errors.Is(err, unix.ENOENT) && o.has(unix.O_CREAT)
	if !opens && !makes {
		return nil
	}
	_ = c.report(nil, policy.Write, target, "", c.policy.File(policy.Write, target))
	return errContinue
}
