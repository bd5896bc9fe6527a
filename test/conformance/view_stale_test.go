//go:build e2e

package conformance

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

const commitOnce = "git init -q; git config user.name u; git config user.email u@example.com; " +
	"git commit -q --allow-empty -m first"

func (s *scene) addWorktree(dir string) {
	s.Helper()
	s.Plain("git worktree add -q --detach " + dir + " && cd " + dir + " && echo $PWD >staged && git add staged")
}

func TestGitKeepsTheWorktreesThatTheViewHides(t *testing.T) {
	harness.Slow(t)
	inViews(t, withViews, func(s *scene) {
		temp := s.hostTemp()
		dirs := []string{temp + "/first", s.Home + "/.cache/trees/second", temp + "/later"}
		s.Plain(commitOnce)
		s.addWorktree(dirs[0])
		s.addWorktree(dirs[1])
		p := s.confined(nil, "")
		for _, dir := range dirs[:2] {
			p.works("test -e " + dir + "/.git && test ! -e " + dir + "/staged")
			p.works("! rm -r " + dir + " && ! mv " + dir + " " + dir + "-moved")
			p.works("! git worktree remove --force " + dir)
		}
		s.addWorktree(dirs[2])
		p.eventually("test -e " + dirs[2] + "/.git")
		p.works("rm " + dirs[2] + "/.git")
		p.eventually("mv " + dirs[2] + " " + dirs[2] + "-moved")
		p.eventually("test -e " + dirs[2] + "/.git")

		const tidy = "git worktree prune -v 2>&1 && git -c gc.worktreePruneExpire=now gc -q --prune=now 2>&1"
		if noise := p.works(tidy); noise != "" {
			s.Errorf("git said %q", noise)
		}
		p.works("git worktree add -q --detach /tmp/own && rm -r /tmp/own && git worktree prune && " +
			"test ! -e .git/worktrees/own")
		s.grant("--allow-write", dirs[0])
		p.works("cd " + dirs[0] + " && echo more >more && git add more")
		s.endGrants()
		p.works("! rm -r " + dirs[0] + " && " + tidy)
		for _, dir := range dirs {
			s.Plain("cd " + dir + " && git show :staged && git reflog exists HEAD")
		}
	})
}

func TestWritableRealPathsAreFollowed(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		out, other := s.hostTemp("old"), s.hostTemp("file", "sub/")
		file := out + "-file"
		s.Cleanup(func() { s.Plain("rm -rf " + file) })
		s.Plain("echo old >" + file)
		p := s.confined(files{"write": {out}}, "")
		s.grant("--allow-write", file)

		s.Plain("sed -i s/old/new/ " + file + "; rm -r " + out + "; mkdir " + out + "; touch " + out + "/new")
		p.eventually("grep new " + file + " && test -e " + out + "/new")
		p.works("echo inside >>" + file + " && echo inside >" + out + "/made")
		s.Plain("grep inside " + file + " && grep inside " + out + "/made")

		s.Plain("rm " + file)
		p.eventually("! echo lost >>" + file)
		s.grant("--allow-read", other)
		s.Plain("test ! -e " + file + " && mkdir " + file)
		p.eventually("echo inside >" + file + "/made")

		s.grant("--allow-write", other+"/sub")
		s.Plain("rmdir " + other + "/sub && mkdir " + other + "/sub")
		p.eventually("echo inside >" + other + "/sub/made")
		s.Plain("cat " + file + "/made " + other + "/sub/made")
		p.refusals("echo >>" + other + "/file")
	})
}

// slowWriter writes numbered files to a folder, and prints the numbers. Where it meets the bare mount point, it is held
// up between finding that and writing there, as any call can be.
const slowWriter = `
import itertools, os, sys, time
for n in itertools.takewhile(lambda _: not os.path.exists("stop"), itertools.count()):
    folder = os.open(sys.argv[1], os.O_PATH)
    try:
        if os.fstat(folder).st_mode & 0o777 == 0:
            time.sleep(0.05)
        elif n % 100:
            continue
        os.close(os.open(str(n), os.O_WRONLY | os.O_CREAT, dir_fd=folder))
        print(n)
    except OSError:
        pass
    finally:
        os.close(folder)
`

// A folder that is replaced outside has no mount for a moment.
func TestNoWriteToARealFolderStaysInTheCover(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		out, old := s.hostTemp(), s.hostTemp()
		p := s.confined(files{"write": {out}}, "")
		s.Write("slow.py", slowWriter)
		p.works("(python3 -S slow.py " + out + " >written; touch stopped) >/dev/null 2>&1 &")
		for round := range 10 {
			s.Plain(fmt.Sprintf("mv %s %s/%d; mkdir %[1]s", out, old, round))
			s.Until("a write to the new folder", func() bool {
				entries, _ := os.ReadDir(out)
				return len(entries) > 0
			})
		}
		s.Plain("touch stop")
		p.eventually("test -e stopped")
		lost := s.Plain("find " + out + " " + old + " -type f -printf '%f\\n' | sort >found; " +
			"sort written | comm -23 - found")
		if lost != "" {
			s.Errorf("these writes succeeded, and are in no real folder:\n%s", lost)
		}
		s.reload(files{}, "", 0, "")
		p.works("echo own >" + out + "/own")
	})
}

func TestAMountPointIsTheSandboxsOwnOnceItsGrantHasGone(t *testing.T) {
	harness.Slow(t)
	inViews(t, withViews, func(s *scene) {
		outer := s.hostTemp("inner/")
		inner := outer + "/inner"
		p := s.confined(nil, "")
		for _, folders := range [][]string{{inner}, {outer, inner}, {outer}} {
			s.reload(files{"write": folders}, "", 0, "")
			p.works("echo real >" + inner + "/real")
		}
		s.reload(files{}, "", 0, "")
		p.works("test ! -e " + inner + "/real && echo own >" + inner + "/own")
	})
}

func TestAWritableRealFolderIsFollowedBesideOneToRead(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews, func(s *scene) {
		out := s.hostTemp()
		p := s.confined(files{"write": {out}, "read": {s.hostTemp()}}, "")
		s.Plain("rmdir " + out + "; mkdir " + out)
		p.eventually("echo inside >" + out + "/made && cat " + out + "/made")
		s.Plain("grep inside " + out + "/made")
	})
}

func TestAGrantWarnsOfWhatItHides(t *testing.T) {
	harness.Halved(t)
	inViews(t, withViews[:1], func(s *scene) {
		used, unused := s.hostTemp(), s.hostTemp("file")
		p := s.confined(nil, "")
		p.works("mkdir -p " + unused + " " + used + "/sub && echo own >" + used + "/sub/own")
		s.ctl(0, "the real "+used+" now hides", "grant", s.Sandbox, "--allow-write", used)
		if r := s.Do(s.Ctl("grant", s.Sandbox, "--allow-write", unused)); r.Status != 0 ||
			strings.Contains(r.Out+r.Err, "hides") {
			s.Errorf("a grant that hides nothing: got %+v", r)
		}
		s.endGrants()
		p.works("grep own " + used + "/sub/own")
	})
}
