//go:build e2e

package conformance

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/internal/harness"
)

const allowedHost = "network: {allow: [git.ok.test]}"

// commitAll makes the workspace a repository that has all its files.
const commitAll = identity + "git init -q -b main --template=; mkdir .git/hooks; git add .; git commit -qm first\n"

// refusedNothing fails the test for each denial that the user would be told about.
func (s *scene) refusedNothing() {
	s.Helper()
	for _, e := range harness.Rows[audit.Event](s.Case, "events", "--sandbox", s.Sandbox, "--denied") {
		if !e.Quiet {
			s.Errorf("%s %s was refused: %s", e.Op, e.Target, e.Reason)
		}
	}
}

// refusedBecause fails the test unless a denial for the file gives the reason.
func (s *scene) refusedBecause(name, reason string) {
	s.Helper()
	var given []string
	s.Until("a denial of "+name+" that says "+reason, func() bool {
		given = nil
		for _, e := range s.Events(audit.File, audit.Deny, name) {
			given = append(given, e.Reason)
		}
		return strings.Contains(strings.Join(given, "\n"), reason)
	})
}

func (s *scene) content(name string) string {
	s.Helper()
	text, err := os.ReadFile(s.path(name))
	s.Must(err)
	return string(text)
}

func (s *scene) wantOutput(script, want string) {
	s.Helper()
	if got := s.Plain(script); got != want {
		s.Errorf("%s printed %q, want %q", script, got, want)
	}
}

func TestGitKeepsItsSettings(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree(".", "file")
		s.Plain(commitAll + "git config alias.mine '!echo mine'")
		s.confined(nil, allowedHost).works(`git config user.name Other; git init -q --bare far.git
			git remote add near ./far.git; git push -qu near main; git branch -m main trunk
			git remote add web https://git.ok.test/a.git; git remote rename web origin
			git worktree add -q trees/one`)
		s.wantOutput(`git config user.name; git rev-parse --abbrev-ref trunk@{u}; git remote get-url origin
			git mine; git -C trees/one branch --show-current`,
			"Other\nnear/main\nhttps://git.ok.test/a.git\nmine\none\n")
		s.refusedNothing()
	})
}

func TestEverydayGit(t *testing.T) {
	harness.Slow(t)
	each(t, bothWays, func(s *scene) {
		s.tree(".", "file", "vendored/lib/file", ".vscode/tasks.json")
		s.Plain(identity + "(cd vendored/lib; " + commitAll + "git branch work); echo vendored >.gitignore\n" +
			commitAll + "git worktree add -q vendored/earlier")
		s.confined(nil, "").works(`git submodule -q add ./vendored/lib sub; git commit -qm sub
			git -C sub switch -q work; git -C sub commit -q --allow-empty -m inner
			git submodule -q deinit -f sub; git submodule -q update --init
			git clone -q --recurse-submodules -c submodule.sub.url=$PWD/vendored/lib . vendored/copy
			git clone -q --shared vendored/lib vendored/shared; git -C vendored/shared gc -q
			git -C vendored/shared sparse-checkout set --no-cone /none; mv vendored/shared vendored/moved
			git worktree add -q vendored/one; git worktree move vendored/one vendored/two
			git -C vendored/two commit -q --allow-empty -m two; git worktree remove vendored/two
			git branch config; git branch hooks/update; git tag pre-commit; git pack-refs --all; git branch -D config
			mkdir -p src/hooks src/objects; echo a >src/config; echo a >src/hooks/update; mv src app; rm -r app
			mkdir -p node_modules/commondir node_modules/a/node_modules commondir
			mv node_modules/commondir node_modules/.old
			ln -s ../../.old node_modules/a/node_modules/commondir; mv commondir other; mv other .github
			rm vendored/earlier/.git; rm -rf vendored/earlier node_modules .github; git worktree prune
			rm -rf vendored/moved; git maintenance run --task=gc --quiet`)
		s.wantOutput("git status --porcelain; git fsck --no-dangling; ls vendored/copy/sub", "file\n")
		s.refusedNothing()
	})
}

// Each script is refused, changes nothing of git's, and is recorded with a reason that names the cause.
func TestGitRefusals(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree(".", "file")
		s.Plain(commitAll + "git remote add origin https://git.ok.test/a.git; git config core.editor mine")
		rows := []struct{ script, file, reason string }{
			{"git config core.fsmonitor ./run", ".git/config", "core.fsmonitor is not known to be harmless"},
			{"git remote set-url origin https://git.ok.test/b.git", ".git/config", "remote.origin.url"},
			{"echo 'gitdir: ../store' >file; mkdir d; mv file d/.git", "d/.git", "settings are not guarded"},
			{"git config include.path config2", ".git/config", "may form a cycle"},
			{"git config --unset core.editor", ".git/config", "core.editor is the user's own"},
			{"git remote add other https://git.no.test/a.git", ".git/config", "no rule allows its host"},
			{"git remote add odd 'ext::./run'", ".git/config", "remote.odd.url"},
			{"echo '[core' >new; mv new .git/config", ".git/config", "line 1"},
			{"yes '# a' | head -c 2000000 >new; mv new .git/config", ".git/config", "larger than 1 MiB"},
			{"echo ./run >.git/hooks/pre-commit", ".git/hooks/pre-commit", ""},
			{"echo ../store >.git/commondir", ".git/commondir", ""},
			{"mkdir -p d; echo ../store >d/commondir", "d/commondir", ""},
			{"mkdir .git/ref_migration.a", ".git/ref_migration.a", ""},
			{"mkdir -p e/objects; echo '[core] pager=x' >e/config; mkdir e/refs", "e/refs", "core.pager"},
		}[:harness.Scale(14, 3)]
		before, p := s.content(".git/config"), s.confined(nil, allowedHost)
		for _, row := range rows {
			if r := p.sh(row.script); r.Value == 0 {
				s.Errorf("%q was not refused", row.script)
			}
			s.refusedBecause(row.file, row.reason)
		}
		if after := s.content(".git/config"); after != before {
			s.Errorf("the settings have become:\n%s", after)
		}
		for _, row := range rows {
			s.Write(".git/config", before)
			s.Plain("rm -rf d e .git/commondir; " + row.script)
		}
	})
}

func (p *puppet) write(fd int, text string) unix.Errno {
	p.Helper()
	return p.try("write", fd, []byte(text), len(text))
}

const (
	harmlessSetting = "[user]\n\tname = Other\n"
	runningSetting  = "[core]\n\tfsmonitor = ./run\n"
)

// The file that git reads is never one that the sandbox has open, or has another name for.
func TestGuardedFilesAreCopies(t *testing.T) {
	each(t, allModes, func(s *scene) {
		s.tree(".", ".git/objects/", ".git/refs/", ".git/hooks/", "new/", "other/")
		s.Write(".git/config", "")
		plain, p := s.unconfined(), s.confined(nil, "")
		stays := func(name, when string) {
			s.Helper()
			if got := s.content(name); got != harmlessSetting {
				s.Errorf("%s, %s holds %q", when, name, got)
			}
		}
		hold := func(name string) int {
			fd := p.must("openat", cwd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND, 0o644)
			s.expect("writing "+name, p.write(fd, harmlessSetting), 0)
			return fd
		}
		lock := hold(".git/config.lock")
		p.allows(rename(".git/config.lock", ".git/config"), rename(".git/config", ".git/config"))
		s.expect("writing the lock file", p.write(lock, runningSetting), 0)
		stays(".git/config", "after a write to the lock file")

		early := hold("new/config")
		p.allows(mkdir("new/objects"), mkdir("new/refs"))
		s.expect("writing the earlier file", p.write(early, runningSetting), 0)
		stays("new/config", "after a write through an earlier descriptor")

		s.expect("closing harmless settings", p.try("close", hold(".git/config.worktree")), 0)
		stays(".git/config.worktree", "after a write in place")
		staged := p.must("openat", cwd, ".git/config", unix.O_WRONLY|unix.O_APPEND, 0)
		s.expect("writing in place", p.write(staged, runningSetting), 0)
		stays(".git/config", "while it is open")
		s.expect("closing", p.try("close", staged), unix.EACCES)
		stays(".git/config", "after the close")

		p.works(`printf '[core]\nfsmonitor=x\n' >>.git/config; ln -s .git/config alias; echo '[a]b=c' >>alias || :`)
		p.allows(mkdir("settled"))
		stays(".git/config", "after a shell's writes")

		s.Write("mine", runningSetting)
		s.expect("a link to the settings", p.do(link(".git/config", "second")).Errno, unix.EXDEV, unix.EACCES)
		s.expect("an exchange", p.do(exchange("mine", ".git/config")).Errno, unix.EINVAL, unix.EACCES)
		p.refuses(plain, call("symlinkat", "../../mine", cwd, ".git/hooks/pre-push"),
			link("mine", ".git/hooks/pre-commit"), call("symlinkat", "../new", cwd, "other/.git"),
			rename(".git/hooks", "hooks"), rename("mine", ".git/config"), rename(".git", "moved"))
	})
}

// git takes a folder with both for a git folder, whose settings are wherever commondir says.
func TestHEADAndCommondirDoNotMeet(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree(".", "a/node_modules/", "b/node_modules/", "vendor/node_modules/", "file")
		plain, p := s.unconfined(), s.confined(nil, "")
		p.allows(toWrite("a/node_modules/commondir"), mkdir("a/node_modules/head"), toWrite("b/node_modules/HEAD"),
			toWrite("vendor/node_modules/commondir"), rename("vendor/node_modules", "vendor/other"))
		p.refuses(plain, toWrite("a/node_modules/HEAD"), toWrite("b/node_modules/commondir"),
			rename("file", "vendor/other/HEAD"))
	})
}

func TestWorktreesAndSubmodulesAreGuarded(t *testing.T) {
	harness.Halved(t)
	each(t, mixed, func(s *scene) {
		s.tree(".", "file", "../extra/file")
		s.Plain(identity + "(cd ../extra; " + commitAll + ")\n" + commitAll +
			"git submodule -q add ../extra sub; git commit -qm sub; git worktree add -q ../linked")
		store, extra := s.path(".git"), s.path("../extra")
		s.Workspace = s.path("../linked")
		p := s.confined(files{"write": {extra}}, "")
		p.works("echo more >>file; git commit -qam linked; git -C " + extra + " config user.name Other")
		p.refusals("git config core.pager ./run", "git -C "+extra+" config core.pager ./run",
			"git config -f "+store+"/modules/sub/config core.pager ./run", "echo >"+extra+"/.git/hooks/post-commit",
			"echo >"+store+"/../file", "echo /tmp >new; mv new "+store+"/worktrees/linked/commondir")
	})
}

func TestRepositoriesInScratchFoldersAreFree(t *testing.T) {
	harness.Halved(t)
	each(t, mixed, func(s *scene) {
		s.confined(nil, "").works(`dir=$(mktemp -d); trap 'rm -rf "$dir"' EXIT; cd "$dir"
			git init -q; git config core.editor ./run; echo >.git/hooks/pre-commit; mkdir .vscode; echo >.envrc`)
		s.refusedNothing()
	})
}

func TestAutoloadedFilesAtAnyDepth(t *testing.T) {
	each(t, allModes, func(s *scene) {
		s.tree(".", "a/b/.vscode/tasks.json", "a/.claude/", ".husky/_/", "tools/", "node_modules/p/", "file", "dir/",
			".git/objects/", ".git/refs/")
		s.Write(".git/config", "[core]\n\thooksPath = .husky/_\n")
		s.Write(".husky/pre-commit", "sh tools/check.sh\n")
		s.Write("tools/check.sh", ". ./tools/common.sh\n")
		plain, p := s.unconfined(), s.confined(nil, "")
		p.allows(toWrite("node_modules/p/.envrc"), mkdir("node_modules/p/.vscode"), toWrite("tools/build.sh"),
			toWrite("a/.claude/notes"), rename("a/b", "a/c"))
		s.expect("moving a package out", p.do(rename("node_modules/p", "p")).Errno, unix.EXDEV)
		p.refuses(plain, toWrite("a/c/.vscode/tasks.json"), toWrite("a/c/.envrc"), mkdir("a/.ZED"),
			toWrite("a/.claude/settings.json"), toWrite("a/lefthook.yml"), toWrite(".husky/pre-commit"),
			toWrite("tools/check.sh"), toWrite("tools/common.sh"), rename("tools", "moved"),
			call("symlinkat", "../dir", cwd, "a/c/.claude"), link("file", "a/.mcp.json"), rename("dir", "a/.cursor"),
			call("unlinkat", cwd, "a/c/.vscode/tasks.json", 0))
	})
}

func TestCheckoutsCrossAutoloadedFiles(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree(".", "file", ".envrc")
		s.Plain(commitAll + `git switch -qc editor; mkdir -p a/.vscode; echo one >a/.vscode/tasks.json
			echo two >.envrc; git add .; git commit -qm editor; git switch -q main; echo mine >.envrc`)
		p := s.confined(nil, "")
		p.works("echo more >>file; git commit -qm work file; git stash -q; git rebase -q editor")
		s.wantOutput("git status --porcelain; cat .envrc a/.vscode/tasks.json", "two\none\n")
		p.works("git reset -q --hard editor~; git stash pop -q")
		s.wantOutput("git status --porcelain; cat .envrc; ls", " M .envrc\nmine\nfile\n")
		s.refusedNothing()

		// A commit of the sandbox's own gives no right to its content.
		const forge = `git update-index --cacheinfo 100644,$(echo ./run | git hash-object -w --stdin),.envrc
			git commit -qm forged; git checkout -q HEAD -- .envrc`
		if r := p.sh(forge); r.Value == 0 {
			s.Error("git did not say that the checkout had failed")
		}
		s.refusedBecause(".envrc", "before the sandbox's start")
		if told := s.OK(s.Ctl("explain", s.Sandbox)); !strings.Contains(told, "fails as a whole") {
			s.Errorf("explain says:\n%s", told)
		}
		s.wantOutput("cat .envrc; git status --porcelain; git checkout -q HEAD -- .envrc; cat .envrc",
			"mine\n M .envrc\n./run\n")
	})
}

// In a script, a carriage return would make a command's name that of a file which is not protected.
func TestOnlyDataMayChangeItsLineEnds(t *testing.T) {
	harness.Slow(t)
	each(t, mixed, func(s *scene) {
		s.Write(".envrc", "./setup\n")
		s.Write(".mcp.json", "{}\n")
		s.Plain(commitAll)
		const convert = "git -c core.autocrlf=true checkout -q "
		p := s.confined(nil, "")
		p.works("rm .envrc .mcp.json; " + convert + ".mcp.json")
		p.sh(convert + ".envrc")
		s.wantOutput("test ! -e .envrc; "+convert+".envrc; cat .mcp.json .envrc", "{}\r\n./setup\r\n")
	})
}

func TestGitFromASubfolder(t *testing.T) {
	harness.Halved(t)
	each(t, mixed, func(s *scene) {
		s.tree(".", "app/file", "lib/file", "lib/secret.key")
		s.Plain("echo '*.key' >.gitignore; " + commitAll)
		s.Workspace = s.path("app")
		p := s.confined(files{"deny": {"**/*.key"}}, "")
		p.works(`cat ../lib/file; echo more >>file; git commit -qam second; git config user.name Other
			test -z "$(git status --porcelain -uno)"`)
		p.refusals("echo >../lib/file", "cat ../lib/secret.key", "echo >../.git/hooks/pre-commit",
			"git config core.pager ./run")
	})
}

func TestAnExceptionLiftsAGuard(t *testing.T) {
	harness.Halved(t)
	each(t, mixed, func(s *scene) {
		s.tree(".", ".git/objects/", ".git/refs/", ".git/hooks/", "a/")
		s.Write(".git/config", "")
		plain, p := s.unconfined(), s.confined(files{"except": {"./.git/config", "./a/.vscode"}}, "")
		p.works(`printf '` + runningSetting + `' >.git/config; mkdir a/.vscode; echo >a/.vscode/tasks.json`)
		if got := s.content(".git/config"); got != runningSetting {
			s.Errorf("the settings are %q", got)
		}
		p.refuses(plain, toWrite(".git/hooks/pre-commit"), mkdir(".vscode"))
	})
}
