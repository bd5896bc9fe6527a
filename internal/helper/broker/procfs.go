package broker

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/linux/proc"
)

// outsiderError refuses an entry of /proc. The broker is in no Landlock domain, so the kernel would
// let it into all of the user's processes, and into itself.
type outsiderError struct{ path string }

func (e outsiderError) Error() string { return e.path + " belongs to a process outside the sandbox" }

// refuseOutsider records an outsiderError. Listing processes is everyday work, and is kept quiet.
func (c *call) refuseOutsider(e outsiderError) error {
	facts := audit.Decided(audit.Process, "inspect", e.path, verdict.Outsider)
	base := path.Base(e.path)
	listed := []string{"stat", "statm", "status", "cmdline", "comm", "cgroup", "task"}
	facts.Quiet = isNumber(base) || slices.Contains(listed, base)
	c.record(facts)
	return unix.EACCES
}

func isNumber(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}

func hasNumberedPart(path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		if isNumber(part) {
			return true
		}
	}
	return false
}

// processOf returns the process whose folder in /proc holds path, by the sandbox's number for it.
func processOf(path string) (pid int, ok bool) {
	rest, ok := strings.CutPrefix(path, "/proc/")
	first, _, _ := strings.Cut(rest, "/")
	pid, err := strconv.Atoi(first)
	return pid, ok && err == nil
}

// guardProc refuses a file in the folder of an outsider, or of any process in another mount of
// procfs, whose numbers may be another namespace's. fd is open already, so it cannot come to belong
// to a later process with the same number.
func (c *call) guardProc(fd int, path string) error {
	if !hasNumberedPart(path) {
		return nil
	}
	var system unix.Statfs_t
	if err := unix.Fstatfs(fd, &system); err != nil || system.Type != unix.PROC_SUPER_MAGIC {
		return err
	}
	number, ok := processOf(path)
	if ok && c.inside(c.insider(number)) || !ok && strings.HasPrefix(path, "/proc/") {
		return nil
	}
	return outsiderError{path}
}

// inside reports whether a process or thread is one of the sandbox's.
func (c *call) inside(pid int) bool {
	return pid == int(c.Thread) || c.identified && pid == c.task.pid || c.inCgroup(pid)
}

func (b *broker) inCgroup(pid int) bool {
	groups, err := proc.Cgroups(pid)
	return err == nil && groups[""] == b.cgroup
}

// isOwn reports whether a path lies in the folder of the caller's process. The kernel lets a process
// into that even if it is not dumpable, and so closed to the rest of its user's.
func (c *call) isOwn(path string) bool {
	pid, ok := processOf(path)
	if !ok {
		return false
	}
	t, err := c.identify()
	return err == nil && (pid == t.insidePID || pid == t.insideTID)
}

// ownDescriptor reports whether an entry of a folder stands for one of the caller's descriptors.
func (c *call) ownDescriptor(folder, entry string) (number int, own bool) {
	if !strings.HasSuffix(folder, "/fd") || !c.isOwn(folder) {
		return 0, false
	}
	pid, _ := processOf(folder)
	own = folder == fmt.Sprintf("/proc/%d/fd", pid) ||
		folder == fmt.Sprintf("/proc/%d/task/%d/fd", pid, c.task.insideTID)
	parsed, err := strconv.ParseUint(entry, 10, 31)
	return int(parsed), own && err == nil && strconv.Itoa(int(parsed)) == entry
}

// jumpToDescriptor moves p to a file that the caller has open.
func (c *call) jumpToDescriptor(p *place, number int) error {
	*p = place{dir: noFD, viaProc: true, held: true}
	err := c.fetch(func(f *fetcher) { p.fd = f.file(number) })
	if errors.Is(err, unix.EBADF) {
		return unix.ENOENT
	}
	if err == nil {
		err = c.locate(p)
	}
	return err
}

// followProcLink is followLink for the links of procfs that depend on who follows them.
func (c *call) followProcLink(p *place, entry string) (target string, handled bool, err error) {
	t, err := c.identify()
	if err != nil {
		return "", true, err
	}
	folder := path.Dir(p.path)
	switch _, ofProcess := processOf(p.path); {
	case entry == "self":
		target = strconv.Itoa(t.insidePID)
	case entry == "thread-self":
		target = fmt.Sprintf("%d/task/%d", t.insidePID, t.insideTID)
	case folder == "/proc" || !ofProcess && strings.HasPrefix(folder, "/proc/"):
		return "", false, nil // an ordinary link, such as mounts
	default:
		return "", true, c.jump(p, folder, entry)
	}
	p.fd, p.path = p.dir, folder
	p.viaProc = true
	return target, true, nil
}

// jump moves p through a link such as cwd or root to the file behind it.
func (c *call) jump(p *place, folder, entry string) (err error) {
	if err := c.guardProc(p.fd, p.path); err != nil {
		return err
	}
	dir := p.dir
	*p = place{dir: noFD, viaProc: true}
	c.allowTracing(c.trustsMounts() && c.isOwn(folder))
	p.fd, err = c.keep(unix.Openat(dir, entry, pathOnly, 0))
	c.allowTracing(false)
	if err == nil {
		err = c.locate(p)
	}
	return err
}
