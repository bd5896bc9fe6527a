package hooks

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTheHooksThatGitLFSInstalls(t *testing.T) {
	dir := t.TempDir()
	install := exec.Command("sh", "-ec", "git init -q --template=; git lfs install --local")
	install.Dir, install.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, name := range lfsNames {
		data, err := os.ReadFile(filepath.Join(dir, ".git/hooks", name))
		hook := string(data)
		if err != nil || !IsLFS(name, hook) {
			t.Errorf("%s is not known: %v\n%s", name, err, hook)
		}
		for _, other := range []string{
			hook + "./run\n", "#!./run\n" + hook, strings.Replace(hook, "This", "$(./run)", 1),
			strings.Replace(hook, "This", "`./run`", 1), strings.Replace(hook, "This", `"; ./run; "`, 1),
			strings.Replace(hook, "git lfs "+name, "git lfs prune", 1),
		} {
			if IsLFS(name, other) {
				t.Errorf("this passes as %s:\n%s", name, other)
			}
		}
	}
}

func TestNamed(t *testing.T) {
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"check": 0o755, "lint.js": 0o644, "main.py": 0o644} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, mode); err != nil {
			t.Fatal(err)
		}
	}
	for commands, want := range map[string]string{
		"./check --all":                            "check",
		`exec "$(dirname "$0")/check" "$@"`:        "check",
		`"${ROOT}"/check && node --trace lint.js`:  "check lint.js",
		"\ufeffentry: python3 main.py\r\n":         "main.py",
		`args: ["bash", "not-yet.sh"]`:             "not-yet.sh",
		"eslint ./lint.js; ruff main.py # ./check": "",
		"sh *.sh; check":                           "",
	} {
		got := Named(commands, dir)
		for i := range got {
			got[i] = strings.TrimPrefix(got[i], dir+"/")
		}
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%q names %q, want %q", commands, got, want)
		}
	}
}
