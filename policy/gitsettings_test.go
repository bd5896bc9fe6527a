package policy

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// hooksPathsByGit returns what git itself reads as core.hooksPath. ok is false if it refuses the text.
func hooksPathsByGit(text string) (paths []string, ok bool) {
	cmd := exec.Command("git", "config", "--file", "-", "--null", "--list")
	cmd.Stdin = strings.NewReader(text)
	out, err := cmd.Output()
	for setting := range strings.SplitSeq(string(out), "\x00") {
		if path, found := strings.CutPrefix(setting, "core.hookspath\n"); found && path != "" {
			paths = append(paths, path)
		}
	}
	return paths, err == nil
}

func TestSettingsAreReadAsGitReadsThem(t *testing.T) {
	for _, text := range []string{
		"[core] hooksPath = a # on one line\n",
		"\ufeff[CORE]\r\n\tHOOKSPATH=a\r\n\thooksPath = b;c\r\n",
		"[a][core]hooksPath = \"\" \\\n a\n",
		"[core]\nbare\nhooksPath =\nhooksPath = a",
		"[core]\nhooksPath = \"a #\"b\" \"\n",
		"[core]\nhooksPath = a\\\"b\\\\c\\td\n",
		"[core]\nhooksPath = a\\\n[b]c\n",
		"[alias]\nx = a \\\n[core]\nhooksPath = not\n[core]\nhooksPath = a\n",
		"# a comment is not continued \\\n[core]\nhooksPath = a\n",
		"early = 1\n[color.diff]\nold = red\n[3d]\n[a \"\"]\n[b \"C:\\Users]\"]\n[core]\nhooksPath = a\n",
		"# caf\xe9\n[user]\nname = J\xf6rg\n[core]\nhooksPath = é\n",
	} {
		want, ok := hooksPathsByGit(text)
		got, err := parseGitSettings(text)
		if !ok || err != nil || len(want) == 0 || !slices.Equal(got.hooksPaths, want) {
			t.Errorf("%q: got %q and %v, and git %q", text, got.hooksPaths, err, want)
		}
	}
}

func TestSettingsThatCannotBeReadStopTheStart(t *testing.T) {
	root, site := tree(t)
	for text, why := range map[string]string{
		"[core \"a\x00\"]\nb = c\n":            "syntax",
		"[core\nhooksPath = a\n":               "syntax",
		"[core]\nhooksPath = \"a\n":            "syntax",
		"[core]\nhooksPath = caf\xe9\n":        "not UTF-8",
		strings.Repeat("#", maxGitFile) + "\n": "larger",
	} {
		write(t, root+"/ws/.git/config", text)
		_, _, err := load(base, nil, site)
		wantError(t, err, "base:", why)
	}
}
