package index

import (
	"crypto/sha1" //nolint:gosec // only its size is used
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestNamesAreThoseThatGitLists(t *testing.T) {
	long := strings.Repeat("long/", 900) + "name"
	for _, format := range []string{"sha1 2", "sha1 3", "sha1 4", "sha256 2", "sha256 4"} {
		hash, version, _ := strings.Cut(format, " ")
		git := exec.Command("sh", "-ec", `git init -q --object-format $1 .; mkdir app; touch app/.env app/é skipped z
			git add .; git update-index --add --cacheinfo "100644,$(git hash-object -w z),$3"
			git update-index --skip-worktree skipped; git update-index --index-version $2`, "-", hash, version, long)
		git.Dir, git.Env = t.TempDir(), []string{"PATH=/usr/bin:/bin"}
		if out, err := git.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		got := slices.Collect(CheckedOut(git.Dir + "/.git/index"))
		if !slices.Equal(got, []string{"app/.env", "app/é", long, "z"}) {
			t.Errorf("%s: got %.40q", format, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("DIRC\x00\x00\x00\x04\x00\x00\x00\x01" + strings.Repeat("\x00", 61) + "\x01\x00a\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if names, _ := parse(data, sha1.Size); len(names) > len(data)/statSize {
			t.Errorf("%d bytes hold %d names", len(data), len(names))
		}
	})
}
