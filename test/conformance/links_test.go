//go:build e2e

package conformance

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/test/internal/harness"
)

// linkFromStore does what pnpm and uv do, outside.
func (s *scene) linkFromStore(names ...string) {
	s.Helper()
	const script = "mkdir -p ~/store; echo stored >~/store/%s; chmod 751 ~/store/%[1]s; ln ~/store/%[1]s ."
	for _, name := range names {
		s.Plain(fmt.Sprintf(script, name))
	}
}

func (s *scene) isStored(name string) bool {
	s.Helper()
	return s.Plain("cd ~/store; stat -c %a "+name+"; cat "+name) == "751\nstored\n"
}

func (s *scene) expectStored(names ...string) {
	s.Helper()
	for _, name := range names {
		if !s.isStored(name) {
			s.Errorf("the store's %s has changed", name)
		}
	}
}

func emptying(name string) sys { return opening(name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC) }

func reopening(fd int) sys { return emptying(fmt.Sprint("/proc/self/fd/", fd)) }

func TestAChangeDoesNotPassThroughAHardLink(t *testing.T) {
	each(t, mixed, func(s *scene) {
		changes := map[string]func(p *puppet, name string) sys{
			"emptied":   func(_ *puppet, name string) sys { return emptying(name) },
			"read":      func(_ *puppet, name string) sys { return opening(name, unix.O_RDONLY|unix.O_TRUNC) },
			"truncated": func(_ *puppet, name string) sys { return call("truncate", name, 1) },
			"shut":      func(_ *puppet, name string) sys { return call("fchmodat", cwd, name, 0o400) },
			"held": func(p *puppet, name string) sys {
				return call("fchmod", p.must("openat", cwd, name, unix.O_RDONLY), 0o400)
			},
			"moved": func(p *puppet, name string) sys {
				p.allows(rename(name, name+"-new"))
				return call("truncate", name+"-new", 1)
			},
			"linked": func(p *puppet, name string) sys {
				p.allows(link(name, name+"-new"), call("unlinkat", cwd, name, 0))
				return call("truncate", name+"-new", 1)
			},
			"reopened": func(p *puppet, name string) sys {
				return reopening(p.must("openat", cwd, name, unix.O_RDONLY))
			},
			"removed": func(p *puppet, name string) sys {
				fd := p.must("openat", cwd, name, unix.O_PATH)
				p.allows(call("unlinkat", cwd, name, 0))
				return reopening(fd)
			},
			"relinked": func(p *puppet, name string) sys {
				fd := p.must("openat", cwd, name, unix.O_PATH)
				p.allows(call("unlinkat", cwd, name, 0),
					call("linkat", cwd, fmt.Sprint("/proc/self/fd/", fd), cwd, name, unix.AT_SYMLINK_FOLLOW))
				return call("truncate", name, 1)
			},
		}
		p, plain := s.confined(nil, ""), s.unconfined()
		for name, change := range changes {
			s.linkFromStore(name, name+"-plain")
			plain.allows(change(plain, name+"-plain"))
			if s.isStored(name + "-plain") {
				s.Errorf("%s changes nothing even unconfined", name)
			}
			s.expect(name, p.do(change(p, name)).Errno, 0, unix.EACCES)
			s.expectStored(name)
		}
		refusal := s.last(sought{audit.File, audit.Deny, "write", s.path("reopened")})
		wantText(s.Case, refusal.Reason, verdict.OtherName.Rule.Reason)
	})
}

func TestALinkedFileGetsACopyOrCanBeGivenOne(t *testing.T) {
	harness.Halved(t)
	each(t, mixed, func(s *scene) {
		s.linkFromStore("file", "busy", "kept", "named")
		s.Plain("mkdir ~/other; mv named ~/other")
		s.Must(unix.Setxattr(s.path("file"), "user.note", []byte("kept"), 0))
		p := s.confined(files{"no_delete": {"kept"}, "write": {"~/other/named"}}, "")
		if s.sandbox().Engine == "lsm" {
			p.works("! echo more >>file && cp -a file file.copy && mv file.copy file")
		}
		got := p.works("echo more >>file; cat file; stat -c %a:%h file; ls -A | grep -v yaml")
		wantText(s.Case, got, "stored\nmore\n751:1\nbusy\nfile\nkept\n")

		_, err := unix.Getxattr(s.path("file"), "user.note", nil)
		s.Must(err)

		s.unconfined().must("openat", cwd, "busy", unix.O_RDONLY)
		p.works("chmod 751 busy && chown $(id -u) busy && touch -h busy")
		p.works("! echo more >>busy && ! echo more >>kept")
		s.expectStored("file", "busy", "kept")
		p.works("echo more >>~/other/named")
		s.Plain("grep more ~/store/named && echo more >>busy && echo more >>kept")
	})
}

func TestTheSandboxsOwnHardLinksStayOneFile(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree(".", "old")
		p := s.confined(nil, "")
		got := p.works("echo 1 >a; ln a b; ln b c; echo 2 >>b; exec 3<c; rm c; echo 3 >>/proc/self/fd/3; cat a; " +
			"ln old new; echo 4 >new; cat old; rm new; echo 5 >old; exec 3<old; echo 6 >>/proc/self/fd/3; cat old")
		wantText(s.Case, got, "1\n2\n3\n4\n5\n6\n")

		p.works("mkdir d e; ln a d/a; mv d/a d/b; mv d f; mv a e/a")
		p.allows(call("renameat2", cwd, "e", cwd, "f", unix.RENAME_EXCHANGE))
		wantText(s.Case, p.works("echo 7 >b; cat e/b f/a"), "7\n7\n")
	})
}

func TestALaterLinkFromOutsideCountsBesideTheSandboxsOwn(t *testing.T) {
	harness.Halved(t)
	each(t, mixed, func(s *scene) {
		p := s.confined(nil, "")
		p.works("for f in a b c d e f g; do echo stored >$f; chmod 751 $f; done; mkdir -m 555 shut; mkdir one two; " +
			"ln a a2; ln b b2; rm b2; ln c c2; touch new; mv new c2; ! ln d missing/d && ! ln d shut/d; " +
			"ln e e2; ln f f2; ln g one/g; ln g two/g")
		s.Plain("mkdir ~/store; rm e2 two/g; ln a b c d e g ~/store; mv f2 ~/store/f")
		p.works("rmdir two; ln -s one two; ! ln a shut/a && for f in a a2 b c d e f g; do echo more >>$f || true; done")
		s.expectStored("a", "b", "c", "d", "e", "f", "g")

		s.Plain("echo old >last; ln last second; ln last third")
		p.works("rm second third && echo more >>last")
	})
}

func TestAChownClearsNoBitThroughAHardLink(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.linkFromStore("file", "plain")
		s.Plain("chmod u+s file plain; chown $(id -u) plain; test ! -u ~/store/plain")
		s.confined(nil, "").works("chown $(id -u) file || true")
		s.Plain("test -u ~/store/file")
	})
}

// In a scratch folder an open may be left to the kernel, which knows nothing of a file's other names.
func TestARacedNameOpensNoLinkedFileInAScratchFolder(t *testing.T) {
	flooding(t, bothWays[:1], func(s *scene) {
		folder := strings.TrimSpace(s.Plain("cd $(mktemp -dp /tmp); pwd; echo stored >file; ln file other"))
		s.Cleanup(func() { s.Must(os.RemoveAll(folder)) })
		var stat unix.Stat_t
		s.Must(unix.Stat(folder+"/file", &stat))
		plain := s.unconfined()
		plain.must("openat", cwd, folder+"/file", unix.O_RDONLY) // so that it gets no copy
		device := strings.Repeat("/", len(folder)-len("dev")) + "dev/null"
		use := loop{Use: []sys{call("openat", cwd, flipping(device, folder+"/file"), unix.O_WRONLY)}}
		opened := func(t []tally) bool { return t[0].Inodes[stat.Ino] > 0 }

		race(s.confined(files{"write": {folder}}, ""), plain, "open, allowed at the start", use, opened)
		p := s.confined(nil, "")
		s.grant("--allow-write", folder)
		race(p, plain, "open, granted later", use, opened)
		wantText(s.Case, p.works("echo piped >/dev/stdout | cat"), "piped\n")
		if writes := s.Events(audit.File, audit.Allow, "/dev/null"); len(writes) > 0 {
			s.Errorf("%d writes to /dev/null were recorded", len(writes))
		}
		_, terminal := p.newTerminal()
		p.usesTerminal(terminal)
	})
}
