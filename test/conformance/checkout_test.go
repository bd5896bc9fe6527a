//go:build e2e

package conformance

import (
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

// repositoryState prints all that a checkout changes.
const repositoryState = `cd "$(git rev-parse --show-toplevel)"; git symbolic-ref HEAD; git rev-parse HEAD
	git ls-files -s; find . -name .git -prune -o -printf '%p %y %m %l\n' -type f -exec cat {} + | sort`

// failsWhole runs a script that must fail and change nothing.
func (s *scene) failsWhole(p *puppet, script string) {
	s.Helper()
	before := s.Plain(repositoryState)
	if r := p.sh(script); r.Value == 0 {
		s.Errorf("%q exited 0", script)
	}
	if after := s.Plain(repositoryState); after != before {
		s.Fatalf("%q has changed\n%s\ninto\n%s", script, before, after)
	}
}

func TestACheckoutFromASubfolderIsAllOrNothing(t *testing.T) {
	each(t, mixed, func(s *scene) {
		s.tree(".", "app/changed", "app/gone/deep/file", "app/turns/file", "app/plain", "app/mine", "app/.envrc",
			"app/tool", "lib/file", "web/file")
		s.Plain("ln -s changed app/link; chmod 755 app/tool; chmod 750 app/gone\n" + commitAll + `
			git switch -qc inside; cd app; echo new | tee changed >.envrc; git rm -qr gone turns plain
			mkdir -p plain/deep .vscode; echo new | tee turns plain/deep/file >.vscode/tasks.json
			ln -sf tool link; chmod 644 tool; git add .; git commit -qm inside; cd ..
			branch() { git switch -qc $1 inside; eval "$2"; git add -A; git commit -qm $1; }
			branch changes 'echo new >lib/file'; branch removes 'rm -r web'; branch adds 'echo new >lib/new'
			branch nests 'mkdir new; echo new >new/file'; branch links 'ln -s file lib/link'
			git switch -q main; chmod 750 app/gone; echo unsaved >app/mine`)
		s.Workspace = s.path("app")
		scripts := []string{
			"git switch -q changes",
			"git merge -q --ff-only removes",
			"git -c checkout.workers=2 -c checkout.thresholdForParallelism=1 switch -q adds",
			"git switch -q nests",
			"git switch -q links",
			"git reset -q --hard changes",
			"git checkout -q changes -- :/",
		}[:harness.Scale(7, 1)]
		p := s.confined(nil, "")
		for _, script := range scripts {
			s.failsWhole(p, script)
		}
		s.refusedBecause(".git/index", "lib/file, so its checkout fails as a whole. The other files are as they were")

		p.works("git switch -q inside; git switch -q main")
		s.wantOutput("git status --porcelain -uno", " M app/mine\n")
		for _, script := range scripts {
			s.Plain(script + "; git reset -q --hard; git switch -q --detach; git reset -q --hard inside~")
		}
	})
}

func TestARefusedFileFailsItsCheckout(t *testing.T) {
	harness.Slow(t)
	each(t, bothWays, func(s *scene) {
		s.tree(".", "a", "kept", ".envrc", "z")
		s.Plain(commitAll + `git switch -qc other; echo new | tee a kept >z; git commit -qam other; git switch -q main
			echo ./run >.envrc; git diff >.git/patch; git checkout -q .envrc`)
		p := s.confined(files{"protect": {"./kept"}}, "")
		// This makes a branch whose .envrc no earlier commit has.
		p.works(`git switch -qc late; echo late | tee a >z; git add a z; git apply --cached .git/patch
			git commit -qm late; git switch -qf main`)
		scripts := []string{"git switch -q other", "git switch -q late", "git rebase -q late", "git apply .git/patch"}
		for _, script := range scripts {
			s.failsWhole(p, script)
		}
		for _, script := range scripts {
			s.Plain(script + "; git switch -qf --detach other~")
		}
	})
}

func TestACheckoutThatIsTooLargeToTakeBackSaysSo(t *testing.T) {
	harness.Slow(t)
	each(t, mixed, func(s *scene) {
		s.tree(".", "app/small", "lib/file")
		s.Plain("truncate -s 17M app/large\n" + commitAll +
			"git switch -qc other; echo new | tee app/small app/large >lib/file; git commit -qam other; git switch -q main")
		s.Workspace = s.path("app")
		if r := s.confined(nil, "").sh("git switch -q other"); r.Value == 0 {
			s.Error("git exited 0")
		}
		s.refusedBecause(".git/index", "some files could not be put back")
		s.wantOutput("git branch --show-current; git status --porcelain -uno", "main\n M app/large\n")
		s.Plain("git switch -qf other")
	})
}
