//go:build e2e

package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
)

func TestDefaultProfile(t *testing.T) {
	each(t, allModes, func(s *scene) {
		s.tree(".", ".claude/", ".vscode/", "../.aws/credentials", "../.cargo/bin/tool", "../.cargo/credentials.toml",
			"../.bashrc", "../.cache/go-build/", "../.npm/_cacache/", "../.cargo/registry/", "../go/pkg/")
		s.Write("../.gitconfig", "[user]\n")
		plain, p := s.unconfined(), s.confined(nil, "")
		p.allows(toRead("/etc/passwd"), toRead("../.gitconfig"), toRead("../.cargo/bin/tool"), toWrite(".claude/notes"))
		for _, cache := range []string{".cache/go-build", ".npm/_cacache", ".cargo/registry", "go/pkg"} {
			p.allows(mkdir("../"+cache+"/new"), toWrite("../"+cache+"/new/file"), toRead("../"+cache+"/new/file"))
		}
		if !s.hasView() {
			p.refuses(plain, toRead("../.cargo/credentials.toml"), toWrite("../.cargo/bin/tool"),
				toWrite("../.gitconfig"))
		} else { // its view has a store and settings of its own
			const look = "cat ../.gitconfig ../.cargo/bin/tool; ls ../.cargo/registry"
			before := s.Plain(look)
			p.works("test ! -e ../.cargo/credentials.toml; echo x >../.cargo/bin/tool; mkdir ../.cargo/registry/more")
			s.expect("writing git's settings", p.do(toWrite("../.gitconfig")).Errno, unix.EACCES, unix.EROFS)
			if after := s.Plain(look); after != before {
				s.Errorf("the real files were %q, and are %q", before, after)
			}
		}
		p.refuses(plain, toRead("../.ssh/id_ed25519"), toRead("../.aws/credentials"), toRead("../notes.txt"),
			toWrite("../.bashrc"), toWrite(s.flags[3]), toWrite(".claude/settings.json"),
			mkdir(".claude/hooks"), toWrite(".vscode/tasks.json"), toWrite(".envrc"), mkdir(".agents"),
			mkdir(".codex"), mkdir(".idea"))
	})
}

func TestStrictProfile(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree("..", ".npm/")
		plain, p := s.unconfined(), s.confined(nil, "extends: [strict]")
		p.allows(toWrite("file"), toRead("file"))
		p.refuses(plain, opening("/tmp", unix.O_TMPFILE|unix.O_RDWR), toWrite("../.npm/file"))
		if s.attached { // its TMPDIR cannot be changed, and attach says so
			left := s.Events(audit.Lifecycle, audit.Info, "")
			if !slices.ContainsFunc(left, func(e audit.Event) bool { return strings.Contains(e.Reason, "TMPDIR") }) {
				s.Errorf("nothing about TMPDIR in %+v", left)
			}
			return
		}
		private := strings.TrimSpace(p.works(`mkdir -p "$GOCACHE"; mktemp`))
		p.allows(toRead(private))
		p.in.Close()
		s.Wait(p.cmd)
		s.Until("the private folder to go", func() bool { return unix.Access(private, unix.F_OK) == unix.ENOENT })
	})
}

const identity = "printf '[user]\\nname=Test\\nemail=test@example.test\\n[protocol " +
	"\"file\"]\\nallow=always\\n[maintenance]\\nauto=false\\n' >~/.gitconfig\n"

func TestReviewProfile(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree(".", "file")
		s.Plain(identity + "git init -q --template=; git add file")
		plain, p := s.unconfined(), s.confined(nil, "extends: [review]")
		p.works("git status && rm $(mktemp -p /tmp)")
		p.allows(toRead("file"))
		p.refuses(plain, toWrite("file"), toWrite("new"), toWrite(".git/index"), call("fchmodat", cwd, "file", 0o600),
			rename("file", "moved"))
	})
}

// File modes do not hold root back, so the rules must.
func TestRootAgent(t *testing.T) {
	// The rig has mounts of its own, so the host's file is never opened.
	if err := unix.Mount("/etc/passwd", "/etc/shadow", "", unix.MS_BIND, ""); err != nil {
		t.Fatal(err)
	}
	eachAs(t, 0, bothWays, func(s *scene) {
		s.tree(".", "file", "theirs", "../outside/file")
		s.Must(unix.Chown(s.path("theirs"), 1234, 1234))
		plain, p := s.unconfined(), s.confined(nil, "")
		p.allows(toWrite("theirs"), call("fchownat", cwd, "theirs", 0, 0, 0), toRead("/etc/passwd"))
		p.refuses(plain, toRead("/etc/shadow"), toRead("../.ssh/id_ed25519"), toWrite("../outside/file"),
			opening("/etc/passwd", unix.O_WRONLY), call("fchownat", cwd, "../outside/file", 1, 1, 0))
		outsider := plain.background()
		for _, c := range []sys{
			call("mknodat", cwd, "device", unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))),
			call("fchmodat", cwd, "file", 0o4755), call("openat", cwd, "setuid", unix.O_CREAT, 0o4755),
			call("kill", outsider, int(unix.SIGWINCH)),
		} {
			s.expect(c.String(), p.do(c).Errno, unix.EPERM, unix.EACCES)
			plain.allows(c)
		}
		environ := toRead(fmt.Sprintf("/proc/%d/environ", outsider))
		s.expect(environ.String(), p.do(environ).Errno, unix.EPERM, unix.EACCES, unix.ENOENT) // the last in a view
		plain.allows(environ)
	})
}
