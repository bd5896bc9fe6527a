package broker

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/policy"
)

// exec is the one call that continues although Landlock may allow more than the policy, since nobody can
// make it on another's behalf. The verdict here gives a refused program its error. Whoever changes
// a name afterwards is killed by bpf/c/trace/exec.c, which judges the files that the kernel has loaded.
func (c *call) exec(a at, flags int) error {
	const maxInterpreters = 5 // as in the kernel
	var n name
	if err := c.fetch(func(f *fetcher) { n = f.name(a, flags) }); err != nil {
		return err
	}
	end := followUnless(flags&unix.AT_SYMLINK_NOFOLLOW != 0)
	for range maxInterpreters + 1 {
		p, err := c.resolveExisting(n, end)
		switch {
		case err != nil:
			return err
		case p.is(unix.S_IFLNK):
			return unix.ELOOP
		case !p.is(unix.S_IFREG):
			return unix.EACCES
		}
		if err := c.enforceExec(p.path, c.policy.File(policy.Exec, p.path)); err != nil {
			return err
		}
		head := c.head(&p)
		if loader := loaderOf(head); loader != "" {
			return c.execLoader(loader)
		}
		interpreter := interpreterOf(head)
		if interpreter == "" {
			return errContinue
		}
		if n, err = c.nameOf(interpreter); err != nil {
			return err
		}
		end = follow
	}
	return unix.ELOOP
}

// enforceExec records a decision about one of the files of an exec, and returns an error if it is a refusal.
func (c *call) enforceExec(path string, d policy.Decision) error {
	if d.Allowed && path != "" && !c.readable.Covers(path) && !c.isMirrored(path) {
		d = verdict.Late
	}
	if !d.Allowed || d.Waived {
		c.record(audit.Decided(audit.Exec, "exec", cmp.Or(path, "a file in memory"), d))
	}
	if !d.Allowed {
		return unix.EACCES
	}
	return nil
}

// execLoader judges the loader that an ELF program names. commands.allow need not list it.
func (c *call) execLoader(loader string) error {
	n, err := c.nameOf(loader)
	if err != nil {
		return err
	}
	p, err := c.resolve(n, follow)
	if err != nil || !p.is(unix.S_IFREG) {
		return errContinue // for the kernel's error
	}
	d := c.policy.File(policy.Exec, p.path)
	if d.Unlisted() {
		d = c.policy.File(policy.Read, p.path)
	}
	if err := c.enforceExec(p.path, d); err != nil {
		return err
	}
	return errContinue
}

// head returns the start of a file, or nothing if it cannot be read. It lasts until c.buf is next used.
func (c *call) head(p *place) []byte {
	fd, err := c.keep(unix.Openat(c.ownFiles, strconv.Itoa(p.fd), unix.O_RDONLY|unix.O_CLOEXEC, 0))
	if err != nil {
		return nil
	}
	n, _ := unix.Pread(fd, c.buf[:], 0)
	return c.buf[:max(n, 0)]
}

// interpreterOf returns the program that a script's first line names, if head starts a script.
func interpreterOf(head []byte) string {
	const maxLine = 256 // as in the kernel
	line, isScript := bytes.CutPrefix(head[:min(len(head), maxLine)], []byte("#!"))
	if !isScript {
		return ""
	}
	line = bytes.TrimLeft(line, " \t")
	if end := bytes.IndexAny(line, " \t\n\x00"); end >= 0 {
		line = line[:end]
	}
	return string(line)
}

// loaderOf returns the loader that a 64-bit ELF program names, if that lies in head, where linkers put it.
func loaderOf(head []byte) string {
	const (
		headerSize, segmentsAt, segmentCountAt = 64, 32, 56 // in Elf64_Ehdr
		segmentSize, offsetAt                  = 56, 8      // in Elf64_Phdr
		namesLoader                            = 3          // PT_INTERP
	)
	if len(head) < headerSize || !bytes.HasPrefix(head, []byte("\x7fELF\x02")) {
		return ""
	}
	from := func(offset []byte) []byte { return head[min(binary.NativeEndian.Uint64(offset), uint64(len(head))):] }
	segments := from(head[segmentsAt:])
	for i := range min(int(binary.NativeEndian.Uint16(head[segmentCountAt:])), len(segments)/segmentSize) {
		segment := segments[i*segmentSize:]
		if binary.NativeEndian.Uint32(segment) != namesLoader {
			continue
		}
		loader, _, whole := bytes.Cut(from(segment[offsetAt:]), []byte{0})
		if !whole {
			return ""
		}
		return string(loader)
	}
	return ""
}
