package ignore

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

// ignoredFolders returns those that are or lie in an ignored one, as git lists them.
func ignoredFolders(top string, texts map[string]string, folders []string) (ignored []string) {
	rules := map[string]*Rules{top: (*Rules)(nil).With(top, texts[top])}
	for _, folder := range folders {
		above := path.Dir(folder)
		if slices.Contains(ignored, above) || rules[above].Ignores(folder) {
			ignored = append(ignored, folder)
		}
		rules[folder] = rules[above].With(folder, texts[folder])
	}
	return ignored
}

func TestAgreesWithGit(t *testing.T) {
	top, names := t.TempDir(), []string{"a", "b", "A.o", "#c"}
	var folders []string
	for level := []string{top}; len(folders) < 80; {
		var next []string
		for _, folder := range level {
			for _, name := range names {
				next = append(next, path.Join(folder, name))
			}
		}
		folders, level = append(folders, next...), next
	}
	for _, folder := range folders {
		if err := os.Mkdir(folder, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	git := func(in string, args ...string) string {
		cmd := exec.Command("git", args...)
		cmd.Dir, cmd.Stdin = top, strings.NewReader(in)
		cmd.Env = []string{"HOME=" + top, "GIT_CONFIG_NOSYSTEM=1"}
		out, _ := cmd.Output() // it exits 1 if nothing is ignored
		return string(out)
	}
	git("", "init", "-q")

	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	found := 0
	for range 300 {
		texts := map[string]string{}
		for _, folder := range []string{top, top + "/a"} {
			texts[folder] = pick("", "\ufeff")
			for range 1 + random.IntN(3) {
				var parts []string
				for range 1 + random.IntN(3) {
					parts = append(parts, pick("a", "b", "a.o", "*.o", "*", "**", "?", "[!a]", "#c", `\#c`))
				}
				texts[folder] += pick("", "", "!") + pick("", "/") + strings.Join(parts, "/") + pick("", "/") +
					pick("\n", " \n", "\r\n")
			}
			if err := os.WriteFile(folder+"/.gitignore", []byte(texts[folder]), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		want := strings.Fields(git(strings.Join(folders, "\n"), "check-ignore", "--stdin"))
		if got := ignoredFolders(top, texts, folders); !slices.Equal(got, want) {
			t.Fatalf("under %q, ignored are\n%q, and for git\n%q", texts, got, want)
		}
		found += len(want)
	}
	if found == 0 {
		t.Error("git ignored nothing")
	}
}
