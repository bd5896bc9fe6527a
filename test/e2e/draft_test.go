//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/test/internal/harness"
	"github.com/agentd/agentd/test/internal/rig"
)

const firstCommit = "git init -q -b main; mkdir src; echo 1 | tee a b >src/c; git add -A; git commit -qm first"

func newCommitter(t *testing.T) *harness.Case {
	c := harness.New(t)
	c.Write("../.gitconfig", "[user]\nname = Dev\nemail = dev@ok.test\n[maintenance]\nauto = false\n")
	return c
}

// newRepository is for a test that the kernel has no part in, or little.
func newRepository(t *testing.T) *harness.Case {
	harness.HostOnly(t)
	t.Parallel()
	c := newCommitter(t)
	c.Plain(firstCommit)
	return c
}

// prints fails unless a script prints these words.
func prints(c *harness.Case, script, words string) {
	c.Helper()
	if got := strings.Join(strings.Fields(c.Plain(script)), " "); got != words {
		c.Fatalf("%s\nprinted %q,\nnot     %q", script, got, words)
	}
}

// ctlSays runs agentctl, which must exit so and say each of the texts.
func ctlSays(c *harness.Case, status int, args string, texts ...string) harness.Result {
	c.Helper()
	r := c.Do(c.Ctl(strings.Fields(args)...))
	lacks := func(text string) bool { return !strings.Contains(r.Out+r.Err, text) }
	if r.Status != status || slices.ContainsFunc(texts, lacks) {
		c.Fatalf("agentctl %s exited %d, and not %d with %q:\n%s%s", args, r.Status, status, texts, r.Out, r.Err)
	}
	return r
}

// must runs a command in a shell.
func must(c *harness.Case, sh *harness.Shell, command string) {
	c.Helper()
	if !sh.Succeeds(command) {
		c.Fatalf("%q failed in the sandbox", command)
	}
}

// endShell returns once the shell's sandbox has ended.
func endShell(c *harness.Case, sh *harness.Shell, name string) {
	c.Helper()
	c.OK(c.Ctl("kill", name))
	c.Wait(sh.Cmd)
}

func TestADraftNeverWritesTheRealWorkspace(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Plain("echo 1 >a; ln a ../other-name; mkdir ../data; echo 1 >../data/f")
	sh := c.Shell("", "--draft")
	must(c, sh, "echo 2 >>a; mkdir d; echo new >d/f")
	c.OK(c.Ctl("grant", c.Sandbox, "--allow-read", c.Home))
	must(c, sh, "cd "+c.Workspace+" && cat ../data/f && echo 3 >>a && test -e d/f")
	prints(c, "cat a ../other-name; ls", "1 1 a")
	ctlSays(c, 0, "diff", "+3", "d/f")
	ctlSays(c, 1, "apply", "still running")

	// The overlay goes with the folder that it was mounted on.
	c.Plain("cd ..; mv project moved; mkdir project")
	if sh.Succeeds("echo real >" + c.Workspace + "/leak") {
		prints(c, "ls", "")
	}
	prints(c, "ls . ../moved", ".: ../moved: a")
}

func TestADraftInATemporaryFolder(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	folder, err := os.MkdirTemp("/tmp", "agentd-draft-")
	c.Must(err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	c.Must(os.Chown(folder, c.UID, c.UID))
	c.Workspace = folder
	c.Plain("mkdir sub; echo 1 >sub/a")
	sh := c.Shell("", "--draft", "--allow-write", "sub")
	c.Plain("echo mine >b")
	must(c, sh, "echo 2 >sub/a; echo 2 >c")
	endShell(c, sh, c.Sandbox)
	prints(c, "cat sub/a; ls; agentctl apply; cat sub/a b c", "1 b sub 2 mine 2")
}

func TestDraftsAreAppliedOneAfterAnother(t *testing.T) {
	for name, test := range map[string]struct{ first, second, log, status string }{
		"on one branch": {"", "", "Merge draft NAME first one two", ""},
		"on branches":   {"git switch -qc x --track", "git switch -qc y --track", "first one two", "M b A new/two"},
		"after a gc":    {"", "git gc -q", "Merge draft NAME first one two", ""},
	} {
		t.Run(name, func(t *testing.T) {
			c := newRepository(t)
			one := c.Shell("", "--draft")
			first := c.Sandbox
			two := c.Shell("", "--draft")
			must(c, one, "set -e\n"+test.first+"\necho 2 >a; mkdir new; echo >new/one; git add -A; git commit -qm one")
			must(c, two, "set -e\n"+test.second+"\necho 2 >b; mkdir new; echo >new/two; git add -A; git commit -qm two")
			endShell(c, one, first)
			ctlSays(c, 0, "apply "+first, "applied 2 files and .git")
			c.Plain("git status") // which rewrites the index
			endShell(c, two, c.Sandbox)
			ctlSays(c, 0, "diff", "1 new commit", " two\n")
			c.OK(c.Ctl("apply"))
			prints(c, "git fsck; cat a b; ls new", "2 2 one two")
			prints(c, "git log --all --format=%s | sort", strings.Replace(test.log, "NAME", c.Sandbox, 1))
			prints(c, "git status --porcelain", test.status)
			if test.status == "" {
				prints(c, "git log -1 --format=%s main@{1}; git log -1 --format=%s HEAD@{1}", "one one")
			} else {
				prints(c, "git branch --show-current; git config branch.x.merge; git config branch.y.merge",
					"x refs/heads/main refs/heads/main")
			}
			ctlSays(c, 1, "diff", "no draft or checkpoint")
		})
	}
}

func TestADraftsCommitsSurviveARewrittenBranch(t *testing.T) {
	c := newRepository(t)
	c.Allowed("", "echo 2 >a; git commit -qam agent; echo 3 >b; git stash -q", "--draft")
	c.Plain("git commit -q --amend -m amended; echo mine >src/c; git stash -q")
	ctlSays(c, 0, "apply", "commits are at agentd/")
	prints(c, "git fsck; git log --format=%s; git log -1 --format=%s --branches='agentd/*'; git stash list | wc -l",
		"amended agent 2")
}

func TestApplyKeepsToWhatGitWouldDo(t *testing.T) {
	const commit = "echo 2 >a; git commit -qam agent"
	for name, test := range map[string]struct {
		before, agent, user, says string
		status                    int
	}{
		"a pruned object": {
			"echo n >n; touch -d @1 n; git add n", "git commit -qm n", "git reset -q; git gc -q --prune=now",
			"is gone", 1,
		},
		"a deleted branch": {
			"git branch side", "git branch -D side", "git switch -q side", "checked that branch out", 1,
		},
		"a merge under way": {
			"git switch -qc side; echo 2 >b; git commit -qam side; git switch -q main", commit,
			"git merge -q --no-ff --no-commit side", "a merge of git's", 1,
		},
		"another branch": {"", commit, "git switch -qc work", "worked on main", 0},
		"another worktree": {
			"git branch side", "git switch -q side;" + commit, "git worktree add -q ../w side", "agentd/", 0,
		},
		"a clash of names": {"", "git branch feat", "git branch feat/x", "agentd/", 0},
		"a sparse index": {
			"git sparse-checkout set --sparse-index none", commit, "echo 2 >b; git commit -qam mine", "merge commit", 0,
		},
		"a shallow fetch": {
			"git commit -q --allow-empty -m second; mv .git up; git init -q -b main; git add a; git commit -qm a",
			"git fetch -q --depth 1 ./up main:other", "", "applied", 0,
		},
		"a moved workspace": {"", commit, "cd ..; mv project moved", "no longer there", 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := newRepository(t)
			c.Plain(test.before)
			c.Allowed("", test.agent, "--draft")
			c.Plain(test.user)
			if _, err := os.Stat(c.Workspace); err != nil {
				c.Workspace = c.Home + "/moved"
			}
			ctlSays(c, test.status, "apply "+c.Sandbox, test.says)
			c.Plain("git fsck; test ! -d ../w || git -C ../w diff --quiet HEAD")
		})
	}
}

func TestApplySwitchesOnlyToABranchThatIsAsTheDraftLeftIt(t *testing.T) {
	const commit, mine = "; echo 2 >a; git commit -qam agent", "; echo 2 >b; git commit -qam mine; git switch -q main"
	for name, test := range map[string]struct{ agent, user string }{
		"moved by both":    {"git switch -q side" + commit, "git switch -q side" + mine},
		"moved outside":    {"git switch -q side; echo 2 >a; git add a", "git switch -q side" + mine},
		"made by both":     {"git switch -qc new" + commit, "git switch -qc new" + mine},
		"a clash of names": {"git branch -m new" + commit, "git branch new/x"},
		"another worktree": {"git switch -q side; echo 2 >a; git add a", "git worktree add -q ../w side"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newRepository(t)
			c.Plain("git branch side")
			c.Allowed("", test.agent, "--draft")
			c.Plain(test.user)
			ctlSays(c, 0, "apply", "you stay on your branch")
			prints(c, "git fsck; git branch --show-current; git log --format=%s; git status -s", "main first M a")
		})
	}
}

func TestApplyMergesTheIndexAndTheStashes(t *testing.T) {
	c := newRepository(t)
	c.Plain("echo old >src/c; git stash -qm old; echo staged >a; git add a")
	sh := c.Shell("", "--draft")
	c.Until("the index to be kept", func() bool {
		_, err := os.Stat(harness.Rig.Daemon.State + "/changes/" + sandboxID(c) + "/files/index")
		return err == nil
	})
	must(c, sh, "echo 2 >a; git commit -qam agent; git stash drop -q")
	c.Plain("echo mine >b; git stash push -qm mine b; echo new >new; git add new")
	endShell(c, sh, c.Sandbox)
	prints(c, "agentctl apply; git status --porcelain; git stash list --format=%s; git log -1 --format=%s stash",
		"A new On main: mine On main: mine")
}

func TestApplyOfALargeFileThatOnlyGetsAMode(t *testing.T) {
	c := newRepository(t)
	c.Plain("truncate -s 100M large")
	c.Allowed("", "chmod 600 large", "--draft")
	prints(c, "agentctl apply; stat -c '%a %s %b' large", "600 104857600 0")
}

// overlayfs keeps the owner and the mode of what it copies up, whatever the mount that it came from.
func TestADraftsLayerHonoursNoSetUserID(t *testing.T) {
	c := newRepository(t)
	c.Must(unix.Mount("disk", c.Workspace+"/src", "tmpfs", unix.MS_NOSUID, fmt.Sprint("uid=", c.UID)))
	defer unix.Unmount(c.Workspace+"/src", unix.MNT_DETACH) //nolint:errcheck // the rig's namespace ends anyway
	root := harness.NewAs(t, 0)
	root.Plain("install -m 4755 /usr/bin/id " + c.Workspace + "/src/id; install -m 4755 /usr/bin/id " + c.Workspace)
	prints(c, "./id -u", "0")
	c.Workspace += "/src"
	c.Allowed("", "mv id moved", "--draft")
	drafts := harness.Rig.Daemon.State + "/drafts/"
	prints(c, drafts+"layers/"+sandboxID(c)+"/upper/0/moved -u; test ! -x "+drafts+"private", fmt.Sprint(c.UID))
	prints(c, "agentctl apply; stat -c '%u %a' moved", fmt.Sprint(c.UID, " 755"))
}

func TestADraftFromASubfolderOrAWorktree(t *testing.T) {
	for name, folder := range map[string]string{"subfolder": "src", "worktree": "../linked/src"} {
		t.Run(name, func(t *testing.T) {
			c := newRepository(t)
			c.Plain("git worktree add -q ../linked")
			c.Workspace += "/" + folder
			c.Allowed("", "echo 2 >c; git commit -qam second", "--draft")
			prints(c, "git log --format=%s; agentctl diff | git apply --check --stat | head -1", "first src/c | 2 +-")
			c.OK(c.Ctl("apply"))
			prints(c, "git fsck; git status --porcelain; git log --format=%s; cat c", "second first 2")
		})
	}
}

func TestApplyStopsAtWhatChangedOutside(t *testing.T) {
	for name, test := range map[string]struct{ agent, user, path string }{
		"edited":             {"echo agent >a", "echo user >a", "a"},
		"removed":            {"echo agent >a", "rm a", "a"},
		"edited and removed": {"rm -r src", "echo user >>src/c", "src/c"},
		"made":               {"echo agent >new", "echo user >new", "new"},
		"renamed":            {"mv src lib", "echo user >>src/c", "src/c"},
		"folder moved in":    {"mkdir lib; echo agent >lib/c", "mv src lib", "lib/c"},
		"folder removed":     {"echo agent >src/c", "git rm -qr src", "src/c"},
		"folder swapped":     {"echo agent >src/c", "mv src old; mv ../other src", "src/c"},
		"folder made a link": {"echo agent >src/notes.txt", "rm -r src; ln -s .. src", "src"},
	} {
		for _, when := range []string{"during", "after"} {
			t.Run(name+" "+when, func(t *testing.T) {
				c := newRepository(t)
				c.Write("../other/c", "other")
				sh := c.Shell("", "--draft")
				must(c, sh, test.agent+"; echo 2 >b")
				if when == "after" {
					c.Plain("agentctl kill " + c.Sandbox + "; agentctl diff")
				}
				c.Plain(test.user + "; agentctl kill " + c.Sandbox + " || true")
				c.Wait(sh.Cmd)
				before := snapshotOf(c, c.Home)
				ctlSays(c, 1, "apply", "nothing was changed", "  "+test.path)
				before.check(c, "after a conflict", snapshotOf(c, c.Home))
				ctlSays(c, 0, "apply --keep-mine", "the draft keeps the rest")
				prints(c, "cat b ../notes.txt", "2 note")
				if strings.Contains(test.user, "user") {
					c.Plain("grep -q user " + test.path)
				}
			})
		}
	}
}

func TestApplyTakesPathsAndOverlooksATouch(t *testing.T) {
	c := newRepository(t)
	c.Allowed("", "echo 2 >a; echo 2 >b; mkdir -p x/y; echo 2 >x/y/z; echo 2 >x/w; git commit -qam second", "--draft")
	c.Plain("touch b; git status")
	ctlSays(c, 1, "apply ./nothing", "no change at")
	ctlSays(c, 1, "apply .git/refs", "a part of a repository")
	ctlSays(c, 2, "apply ../notes.txt", "outside the workspace")
	ctlSays(c, 0, "apply a x/y", "applied 2 files;")
	prints(c, "cat a b; find x -type f; git log --format=%s", "2 1 x/y/z first")
	prints(c, "echo user >a; agentctl apply; cat a b x/w; git log --format=%s", "user 2 2 second first")
}

// Each draft is harmless alone. Together they would make a repository whose settings run a program.
func TestApplyJudgesTheTreeThatResults(t *testing.T) {
	const settings = `mkdir -p x; printf '[core]\nfsmonitor = touch ran\n' >x/config; mkdir x/refs`
	const rest = "mkdir -p x/objects; echo 'ref: refs/heads/main' >x/HEAD"
	for _, order := range [][]string{{settings, rest}, {rest, settings}} {
		t.Run("", func(t *testing.T) {
			c := newRepository(t)
			c.Allowed("", order[0], "--draft")
			first := c.Sandbox
			c.Allowed("", order[1], "--draft")
			c.OK(c.Ctl("apply", first))
			ctlSays(c, 1, "apply", "the policy does not let", "x/")
			prints(c, "git --git-dir x config core.fsmonitor || echo unset", "unset")
		})
	}
}

func TestApplyGoesByTheLastPolicy(t *testing.T) {
	c := newRepository(t)
	sh := c.Shell("", "--draft")
	name := c.Sandbox
	must(c, sh, "echo 2 >a; echo 2 >b")
	c.OK(c.Ctl("reload", name, "--policy", c.Write("../next.yaml", "version: 1\nfiles: {protect: [./b]}\n")))
	must(c, sh, "echo 3 >a && ! echo 3 >b")
	endShell(c, sh, name)
	ctlSays(c, 1, "apply", "  b: ", "files.protect")
	prints(c, "cat a b", "3 1")
}

func TestApplyPassesWhatTheGuardsAllow(t *testing.T) {
	c := newRepository(t)
	c.Plain(`mkdir -p .vscode app/.vscode; echo 1 | tee .vscode/tasks.json >app/.vscode/tasks.json; git add -A
		git commit -qm tasks; git switch -qc other; echo 2 >.vscode/tasks.json; git commit -qam more; git switch -q main
		git init -q nested; git -C nested config core.pager mine; echo true >nested/.git/hooks/pre-commit`)
	const work = `git switch -q other; mv app web; mv nested moved; git -C moved config user.name x; git init -q new
		git clone -q . copy; git remote add up https://ok.test/r.git; git worktree add -q linked main`
	c.Allowed("", work, "--draft", "--allow-host", "ok.test")
	if r := c.Do(c.Ctl("apply")); r.Status != 0 || strings.Contains(r.Err, "rest") {
		t.Fatal(r.Err)
	}
	prints(c, `cat .vscode/tasks.json web/.vscode/tasks.json copy/.vscode/tasks.json moved/.git/hooks/pre-commit
		git -C moved config core.pager; git remote; git -C linked branch --show-current; git -C new status -s`,
		"2 1 2 true mine up main")
}

func TestADraftThatIsThrownAway(t *testing.T) {
	c := newRepository(t)
	r := c.Do(c.Confined("", "echo 2 >a; rm b; exit 3", "--draft", "--discard"))
	if r.Status != 3 || !strings.Contains(r.Err, "thrown away: 1 file modified, 1 deleted") {
		t.Errorf("exited %d: %s", r.Status, r.Err)
	}
	ctlSays(c, 1, "diff "+c.Sandbox)
	sh := c.Shell("", "--draft", "--discard")
	must(c, sh, "echo 2 >a")
	all := harness.Rows[api.Sandbox](c, "ps")
	mine := all[slices.IndexFunc(all, func(s api.Sandbox) bool { return s.Name == c.Sandbox })].ID
	c.Must(sh.Process.Kill())
	c.Wait(sh.Cmd)
	c.Until("the draft to go", func() bool {
		_, err := os.Stat(harness.Rig.Daemon.State + "/drafts/layers/" + mine)
		return os.IsNotExist(err)
	})
	prints(c, "git status --porcelain", "")
}

func TestWhatCannotBeDraftedStopsTheStart(t *testing.T) {
	c := newRepository(t)
	ctlSays(c, 125, "run --discard -- true", "--draft")
	ctlSays(c, 125, "run --draft --workspace "+c.Home+" -- true", "holds the home folder", "--checkpoint")
	shared := c.Write("../p.yaml", "version: 1\nview: shared\n")
	ctlSays(c, 125, "run --draft --policy "+shared+" -- true", "needs a view")
	c.Must(unix.Mount("inner", c.Workspace+"/src", "tmpfs", 0, ""))
	defer unix.Unmount(c.Workspace+"/src", unix.MNT_DETACH) //nolint:errcheck // the rig's namespace ends anyway
	ctlSays(c, 125, "run --draft -- touch ran", "src is a mount")
	ctlSays(c, 1, "diff")
}

func TestADraftOutlastsItsDaemonAndIsItsUsersAlone(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	d := harness.OwnDaemon(t)
	c := harness.UserOf(t, d, rig.UID)
	c.Must(d.Start())
	sh := c.Shell("", "--draft")
	name := c.Sandbox
	must(c, sh, "mkdir d; echo 1 >d/a")
	d.Stop(syscall.SIGKILL)
	must(c, sh, "echo 2 >b")
	c.Must(d.Start())
	must(c, sh, "echo 3 >c")
	c.Must(d.Teardown()) // as at a reboot
	c.Wait(sh.Cmd)
	c.Must(d.Start())
	ctlSays(c, 0, "ps --all", name, "ended", "draft", c.Workspace)

	id := harness.Rows[api.Sandbox](c, "ps", "--all")[0].ID
	peek := "cat " + d.State + "/drafts/layers/" + id + "/upper/0/b"
	c.Refused("", peek, "--allow-read", "/var/lib")
	other := harness.UserOf(t, d, rig.UID+1)
	ctlSays(other, 1, "diff "+id)
	ctlSays(other, 1, "discard "+id)
	prints(other, peek+" || echo refused", "refused")

	root := harness.UserOf(t, d, 0)
	ctlSays(root, 0, "apply "+id, "applied 3 files")
	prints(c, "cat d/a b c; find . ! -user $(id -u)", "1 2 3")
}
