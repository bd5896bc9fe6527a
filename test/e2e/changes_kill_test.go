//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentd/agentd/test/internal/harness"
)

const (
	manyFiles = `for d in 1 2 3 4 5 6; do mkdir d$d; for f in $(seq 25); do echo $d.$f >d$d/f$f; done; done
		echo file >becomes; chmod 555 d6; git init -q -b main; git add -A; git commit -qm first; git branch old
		git pack-refs --all; find . -depth -exec touch -d @1000000000 {} +`
	manyChanges = `sed -i s/^/x/ d1/*; mv d2 aside; mv d3 d2; mv aside d3; rm -r d4; echo was a folder >d4
		rm becomes; mv d5 becomes; chmod 755 d6; rm d6/f1*; ln d6/f2 d6/twin; chmod 555 d6; git branch -qD old
		git add -A; git commit -qm second; echo shut >shut; chmod 0 shut`
	gitState = "git fsck --no-dangling; git for-each-ref --format='%(refname) %(subject)'; git ls-files -s"
)

// projectOf leaves out git's files, and the times, which a command that was cut short may not have restored.
func projectOf(c *harness.Case, top string) tree {
	found := tree{}
	for name, line := range snapshotOf(c, top) {
		if !strings.HasPrefix(name, ".git/") {
			found[name] = strings.Replace(line, " at 1000000000000000000", "", 1)
		}
	}
	return found
}

// checkNothingLost is for a command that was cut short. Each file is wholly the old one or the new one.
func checkNothingLost(c *harness.Case, before, after tree) {
	c.Helper()
	content := func(line string) string { return strings.Fields(line + " - -")[1] }
	now := projectOf(c, c.Workspace)
	for name, line := range now {
		isKnown := content(line) == content(before[name]) || content(line) == content(after[name])
		if !isKnown && !strings.Contains(name, ".agentd-") {
			c.Fatalf("%s is %q: neither %q nor %q", name, line, before[name], after[name])
		}
	}
	for name, line := range before {
		if after[name] != "" && line[0] == after[name][0] && now[name] == "" {
			c.Fatalf("%s has gone", name)
		}
	}
	c.Plain("git rev-list --objects --all --reflog --indexed-objects")
}

// killAtWork kills a command a moment after it has begun to change the workspace. It reports false if the command
// has finished first, and said so.
func killAtWork(c *harness.Case, verb string, random *rand.Rand) bool {
	c.Helper()
	changes, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	c.Must(err)
	events := os.NewFile(uintptr(changes), "inotify")
	defer events.Close()
	for _, folder := range []string{"", "/d1", "/d2", "/d3", "/d4", "/d5", "/d6", "/becomes", "/.git"} {
		_, _ = unix.InotifyAddWatch(changes, c.Workspace+folder, unix.IN_CREATE|unix.IN_DELETE|unix.IN_ATTRIB)
	}
	cmd, said := c.Ctl(verb), &strings.Builder{}
	cmd.Stderr = said
	c.Start(cmd)
	wait := time.Duration(random.ExpFloat64() * float64(3*time.Millisecond))
	early := random.IntN(5) == 0
	go func() {
		if !early {
			_, _ = events.Read(make([]byte, 4096))
		}
		time.Sleep(wait)
		_ = cmd.Process.Kill()
	}()
	status := c.Wait(cmd)
	if status != 0 && status != 128+int(syscall.SIGKILL) {
		c.Fatalf("%s exited %d: %s", verb, status, said)
	}
	return !strings.Contains(said.String(), "applied") && !strings.Contains(said.String(), "put back")
}

func TestKillsDuringApplyAndUndoLoseNothing(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	t.Logf("repeat this with -model-seed %d", *modelSeed)
	random := rand.New(rand.NewPCG(*modelSeed, 0))
	for verb, flag := range map[string]string{"apply": "--draft", "undo": "--checkpoint"} {
		for kills := 0; kills < 50; {
			c := newCommitter(t)
			c.Plain(manyFiles + "; cp -a . ../twin; cd ../twin; " + manyChanges)
			from, to := projectOf(c, c.Workspace), projectOf(c, c.Home+"/twin")
			want := c.Plain("cd ../twin; " + gitState)
			if verb == "undo" {
				from, to = to, from
				want = c.Plain(gitState)
			}
			c.Allowed("", manyChanges, flag)
			for killAtWork(c, verb, random) {
				kills++
				checkNothingLost(c, from, to)
			}
			to.check(c, "after "+verb, projectOf(c, c.Workspace))
			if got := c.Plain(gitState + "; find . -name '.agentd-*'"); got != want {
				t.Fatalf("after %s the repository is\n%s\nnot\n%s", verb, got, want)
			}
		}
	}
}

// smallDisk mounts one over a folder of the user's, and returns the function that fills it but for some bytes.
func smallDisk(c *harness.Case, folder string) (fill func(spare int64) (free func())) {
	c.Must(unix.Mount("small", folder, "tmpfs", 0, fmt.Sprintf("size=8m,mode=755,uid=%d,gid=%[1]d", c.UID)))
	c.Cleanup(func() { c.Must(unix.Unmount(folder, unix.MNT_DETACH)) })
	return func(spare int64) func() {
		filler := folder + "/filler"
		if err := os.WriteFile(filler, make([]byte, 8<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
			c.Fatalf("the disk is not full: %v", err)
		}
		info, err := os.Stat(filler)
		c.Must(err)
		c.Must(os.Truncate(filler, info.Size()-spare))
		return func() { c.Must(os.Remove(filler)) }
	}
}

func TestAFullDiskDuringApplyAndUndoLosesNothing(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	for verb, flag := range map[string]string{"apply": "--draft", "undo": "--checkpoint"} {
		c := newCommitter(t)
		disk := c.Workspace
		fill := smallDisk(c, disk)
		c.Plain("mkdir inner")
		c.Workspace += "/inner"
		const work = `for f in d1/*; do echo more >>$f; done; head -c 300000 /dev/urandom >large; rm big
			head -c 400000 /dev/zero >d2/f1`
		c.Plain(manyFiles + "; head -c 300000 /dev/urandom >big")
		from := projectOf(c, c.Workspace)
		c.Allowed("", work, flag)
		if verb == "undo" {
			c.Plain("rm large; : >d2/f1") // so that the undo frees nothing
		}
		free := fill(8 << 10)
		r := c.Do(c.Ctl(verb, "--force"))
		if r.Status != 1 || !strings.Contains(r.Err, "no space left") || !strings.Contains(r.Err, "again") {
			t.Fatalf("%s on a full disk exited %d: %s", verb, r.Status, r.Err)
		}
		c.Plain(`git fsck; test -z "$(find . -name '.agentd-*')"; test "$(cat d1/* | grep -vc more)" = 25`)
		free()
		c.OK(c.Ctl(verb, "--force"))
		if verb == "undo" {
			from.check(c, "after undo", projectOf(c, c.Workspace))
		} else {
			c.Plain(`test "$(cat large d2/f1 | wc -c)" = 700000; test "$(cat d1/* | grep -c more)" = 25; test ! -e big`)
		}
	}
}
