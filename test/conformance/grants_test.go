//go:build e2e

package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/view/mirror"
	"github.com/agentd/agentd/test/internal/harness"
)

// withViews are the modes in which a sandbox has a view.
var withViews = []mode{bothWays[0], hiding[0]}

func (s *scene) grant(flags ...string) {
	s.Helper()
	s.ctl(0, "", append([]string{"grant", s.Sandbox}, flags...)...)
}

// endGrants reloads the policy that the sandbox started with.
func (s *scene) endGrants() {
	s.Helper()
	s.ctl(0, "has ended grant", append([]string{"reload", s.Sandbox}, s.flags[2:]...)...)
}

func (p *puppet) eventually(script string) {
	p.Helper()
	p.Until(script, func() bool { return p.sh(script).Value == 0 })
}

func TestAGrantedFolderIsReadAndFollowed(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		s.tree("../lib", "file", "old", "sub/deep", "link -> sub/deep", "out -> ../notes.txt")
		s.Plain("cp /bin/true ~/lib/program; mkfifo ~/lib/pipe; chmod 750 ~/lib")
		const describe = "cd ~/lib; stat -c '%a %U %Y' .; find . -mindepth 1 -printf '%p %y %m %U %s %l\n' | sort"
		p := s.confined(nil, "")
		p.refusals("cat ~/lib/file", "ls ~/lib", "~/lib/program")
		s.grant("--allow-read", "../lib")
		p.works("cat ~/lib/file ~/lib/link ../lib/sub/deep && ~/lib/program")
		if got, want := p.works(describe), s.Plain(describe); got != want {
			s.Errorf("the sandbox sees\n%s\nand not\n%s", got, want)
		}
		p.refusals("cat ~/lib/out", "ls ~", "echo >>~/lib/file", "touch ~/lib/made", "touch ~/lib/sub/made")

		s.Plain("cd ~/lib; echo saved >new; mv new file; rm old link; mv sub moved; mkdir old; echo x >old/inner")
		p.eventually("cd ~/lib && grep -q saved file && cat moved/deep old/inner && ! ls -d sub && ! ls -d link")
		s.Plain("mv ~/lib ~/private; mkdir ~/lib; echo other >~/lib/file")
		p.eventually("grep -q other ~/lib/file && ! cat ~/private/file && test -f ~/private/file")
		s.Plain("rm -r ~/lib; mkdir ~/lib; echo third >~/lib/file")
		p.eventually("grep -q third ~/lib/file")
	})
}

func TestAGrantedFolderIsWritten(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		s.tree("../lib", "file", "a/one", "b/")
		s.tree("../model", "file", "a/one", "b/")
		work := `set -e; echo new >made; cat made; echo more >>file; sed -i s/more/less/ file; cat file
			mkdir dir; echo x >dir/x; cp /bin/true program; ./program; ln -s dir/x link; cat link; ln a/one hard
			python3 -c 'import os, socket
os.rename("a/one", "b/one"); os.rename("made", "a/made"); os.rename("b", "c"); os.rename("c/one", "top")
socket.socket(socket.AF_UNIX).bind(os.getcwd() + "/socket"); os.stat("socket"); os.unlink("socket")
here = os.open(".", os.O_RDONLY); os.mkdir("at", dir_fd=here); os.fchmod(here, 0o750)'
			cat top a/made; cd c; mv ../c ../d; echo y >y; basename "$(pwd -P)"; cd -P ..; rm -r dir link; ls -A . d
			git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm first; cd a; git status -s`
		want := s.Plain("cd ~/model; " + work)
		p := s.confined(nil, "")
		s.grant("--allow-write", "../lib")
		if got := p.works("cd ~/lib; " + work); got != want {
			s.Errorf("got\n%s\nwant\n%s", got, want)
		}
		s.Plain("rm -r ~/lib/.git ~/model/.git")
		if got, want := s.snapshot("../lib"), s.snapshot("../model"); got != want {
			s.Errorf("the real folder holds\n%s\nand not\n%s", got, want)
		}
	})
}

func TestAGrantUncoversNothingDenied(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		s.tree("..", ".config/editor/settings", ".cache/private/file")
		s.Write("../.config/gcloud/key", harness.Secret)
		s.Write("../.npmrc", "//registry.test/:_authToken="+harness.Secret+"\nfund=false\n")
		p := s.confined(nil, "")
		p.works("echo kept >~/.cache/own")
		s.grant("--allow-write", "..")
		p.works("cat ~/notes.txt ~/.config/editor/settings ~/.cache/own && ls ~/.config && test -d ~/.ssh")
		p.refusals("cat ~/.ssh/id_ed25519", "ls ~/.ssh/", "cat ~/.config/gcloud/key", "echo >~/.ssh/config")
		s.recorded(sought{audit.File, audit.Deny, "read", s.Home + "/.ssh/id_ed25519"})

		s.Write("../.aws/credentials", harness.Secret)
		s.Write("../.config/op/config", harness.Secret)
		s.Plain("echo " + harness.Secret + " >~/key; mv ~/key ~/.pgpass; cp ~/.npmrc ~/saved; mv ~/saved ~/.npmrc")
		s.Plain("echo >~/.config/last")
		p.eventually("cat ~/.config/last && test -e ~/.pgpass")
		p.refusals("cat ~/.aws/credentials", "cat ~/.config/op/config", "cat ~/.pgpass",
			"grep "+harness.Secret+" ~/.npmrc")

		s.Plain("git config --global user.name Later")
		p.eventually("grep -q fund=false ~/.npmrc && git config user.name")
		p.works("echo layer >~/.cache/second && cat ~/.cache/second")
		s.Plain("test ! -e ~/.cache/second")
		s.endGrants()
		p.works("cat ~/.cache/own ~/.cache/second")
		p.eventually("grep -q fund=false ~/.npmrc && git config user.name")
		p.refusals("cat ~/notes.txt")
	})
}

func TestAWorkspaceWorksBeneathAGrantedFolder(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		s.tree("../mono", "top", "apps/lib/file", "apps/web/")
		s.Workspace = filepath.Join(s.Home, "mono/apps/web")
		p := s.confined(nil, "")
		const work = `set -e; echo x >a; python3 -c 'import os; os.rename("a", os.getcwd() + "/b")'
			cat b; rm b; pwd -P`
		check := func() {
			if got := p.works(work); got != "x\n"+s.Workspace+"\n" {
				s.Errorf("got %q", got)
			}
		}
		s.grant("--allow-write", "../..")
		p.works("cat ../lib/file ../../top && echo x >../new && cat ../new ~/mono/apps/new")
		check()
		p.must("chdir", s.Workspace) // from now on it is there by way of the granted folder
		check()
		s.endGrants()
		check()
		p.refusals("cat ../lib/file", "cat ../../top", "touch ../other")
		s.grant("--allow-read", "../..")
		p.works("cat ../lib/file ../../top")
		check()
	})
}

func TestATimedGrantOfAFolderEndsWhole(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		s.tree("../lib", "file", "sub/file", "gone/tmp/")
		p := s.confined(nil, "")
		s.grant("--allow-write", "../lib")
		top := p.must("openat", cwd, "../lib", unix.O_PATH, 0)
		gone := p.must("openat", cwd, "../lib/gone", unix.O_PATH, 0)
		p.must("chdir", "../lib/sub")
		p.works("cat file")

		// The kernel calls a folder in a mount that has gone by its path from the top of that mount.
		s.Plain("mv ~/lib/gone ~/elsewhere")
		p.eventually("test ! -e ~/lib/gone")
		s.expect("writing in what was moved out", p.try("mkdirat", gone, "tmp/new", 0o755), unix.EACCES, unix.ENOENT)

		s.grant("--allow-read", "..", "--for", "1ms")
		s.Until("the end of the grant", func() bool {
			return strings.Contains(s.OK(s.Ctl("events", "--sandbox", s.Sandbox)), audit.OpExpire)
		})
		p.works("cat ~/lib/file")
		p.refusals("cat ~/notes.txt")
		p.must("chdir", s.Home+"/lib/sub")
		s.endGrants()
		if got := p.works("pwd -P"); got != s.Home+"/lib/sub\n" {
			s.Errorf("the process is in %q", got)
		}
		s.expect("reading in the current folder", p.open("file", unix.O_RDONLY), unix.EACCES)
		s.expect("listing it", p.open(".", unix.O_RDONLY), unix.EACCES)
		s.expect("writing there", p.try("mkdirat", cwd, "new", 0o755), unix.EACCES)
		s.expect("reading at the top", p.try("openat", top, "file", unix.O_RDONLY, 0), unix.EACCES, unix.ENOENT)
		s.expect("writing at the top", p.try("mkdirat", top, "new", 0o755), unix.EACCES, unix.ENOENT)
		p.refusals("cat ~/lib/file", "ls ~/lib")
	})
}

func TestAReloadAddsAndNarrowsAFolder(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews[:1], func(s *scene) {
		s.tree("../lib", "file", "sub/key", "sub/other")
		p := s.confined(nil, "")
		s.reload(files{"read": {"~/lib"}}, "", 0, "")
		p.works("cat ~/lib/file ~/lib/sub/key")
		s.reload(files{"read": {"~/lib"}, "deny": {"~/lib/*/key"}}, "", 0, "")
		p.works("cat ~/lib/file ~/lib/sub/other")
		s.tree("../lib", "later/key", "later/other")
		p.eventually("cat ~/lib/later/other")
		p.refusals("cat ~/lib/sub/key", "cat ~/lib/later/key")
		s.reload(files{}, "", 0, "")
		p.refusals("cat ~/lib/file")
	})
}

func TestAGrantedFolderOutlivesTheDaemon(t *testing.T) {
	harness.Slow(t)
	inViews(t, withViews[:1], func(s *scene) {
		d := harness.OwnDaemon(s)
		s.Use(d)
		s.Must(d.Start())
		s.tree("..", "lib/file", "moving/file", "mono/apps/lib/file", "mono/apps/web/")
		s.Workspace = filepath.Join(s.Home, "mono/apps/web")
		p := s.confined(nil, "")
		s.grant("--allow-write", s.Home+"/lib", "--allow-read", s.Home+"/mono", "--allow-read", s.Home+"/moving")
		top := p.must("openat", cwd, s.Home+"/lib", unix.O_PATH, 0)
		d.Stop(syscall.SIGKILL)
		p.works("cat ~/lib/file ../lib/file && echo x >~/lib/meanwhile")
		s.Plain("cat ~/lib/meanwhile; echo x >../new; mv ~/moving ~/moved")
		s.Must(d.Start())
		p.eventually("cat ~/lib/meanwhile ../new && ! cat ~/moved/file && test -f ~/moved/file")
		p.works("echo x >~/lib/after && cat ~/lib/after")
		s.expect("reading from where it was", p.try("openat", top, "after", unix.O_RDONLY, 0), 0)
		s.endGrants()
		p.refusals("cat ~/lib/file", "cat ../lib/file")
	})
}

func TestGrantsPastTheLimitsAreRefused(t *testing.T) {
	harness.Slow(t)
	inViews(t, withViews[:1], func(s *scene) {
		s.tree("..", "large/", "small/file")
		for i := range 5000 {
			s.Must(os.WriteFile(s.path(fmt.Sprint("../large/", i)), nil, 0o644))
		}
		var many []string
		for i := range mirror.Spares + 1 {
			s.tree("..", fmt.Sprintf("lib%d/file", i))
			many = append(many, "--allow-read", fmt.Sprint("../lib", i))
		}
		p := s.confined(nil, "")
		for said, flags := range map[string][]string{
			"grant the folder that holds it": {"--allow-read", "../notes.txt"},
			"make it first":                  {"--allow-write", "../missing"},
			"more than 4096 entries":         {"--allow-read", "../small", "--allow-read", "../large"},
			"at most 12 folders":             many,
		} {
			if s.sandbox().Engine == "lsm" {
				s.grant(flags...)
				continue
			}
			s.ctl(2, said, append([]string{"grant", s.Sandbox}, flags...)...)
			p.refusals("cat ~/small/file", "cat ~/lib0/file", "cat ~/large/1")
		}
		s.grant(many[2:]...)
		p.works("cat ~/lib1/file ~/lib12/file")
	})
}

func TestExplainAdvisesAGrantThatWorks(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews[:1], func(s *scene) {
		s.tree("../lib", "file")
		p := s.confined(nil, "")
		p.refusals("cat ~/lib/file")
		_, advice, found := strings.Cut(s.OK(s.Ctl("explain", s.Sandbox)), "agentctl grant ")
		if !found {
			s.Fatal("no grant is advised")
		}
		words, _, _ := strings.Cut(advice, "\n")
		s.Plain("agentctl grant " + words)
		p.works("cat ~/lib/file")
	})
}
