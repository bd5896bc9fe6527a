package starter

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
}

func hosts(text string) (list []string) {
	for line := range strings.Lines(text) {
		if host, ok := strings.CutPrefix(strings.TrimSpace(line), "- "); ok {
			list = append(list, strings.Trim(host, `"`))
		}
	}
	return list
}

func TestOnlyTheUsersSettingsCount(t *testing.T) {
	for _, tool := range []string{"go", "npm", "pip3"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("needs %s", tool)
		}
	}
	home := t.TempDir()
	repo, trap := home+"/repo", "#!/bin/sh\ntouch "+home+"/ran\n"
	write(t, home, map[string]string{
		".config/go/env": "GOPROXY=https://me:hunter2@go.test/x|go2.test,direct\nGOSUMDB=sum.test+abc\n",
		".npmrc": "registry=https://me:hunter2@npm.test:8443/\n@a:registry=https://scope.test/\n" +
			"@b:registry=https://hunter2:1#x@b.test/\n//npm.test/:_authToken=hunter2\n",
		".config/pip/pip.conf": "[global]\nindex-url = https://me:hunter2@pip.test/simple\nextra-index-url =\n" +
			"  https://pip2.test/hunter2/\n  file:///wheels\n",
		".cargo/config.toml": "[source.crates-io]\nreplace-with = 'own'\n[source.own]\n" +
			"registry = 'sparse+https://cargo.test/'\n[registries]\nb = {index = 'ssh://git@git.test/i'}\n",
	})
	write(t, repo, map[string]string{
		".git/HEAD": "", "package.json": "{}",
		".npmrc":             "registry=https://repo.test/\n@c:registry=https://repo.test/",
		"sub/.npmrc":         "registry=https://repo.test/",
		".cargo/config.toml": "[registries.c]\nindex = 'https://repo.test/'",
		"pip.conf":           "[global]\nindex-url = https://repo.test/",
		"go.mod":             "module x\ngo 1.999\n", "bin/go": trap, "bin/npm": trap, "bin/node": trap,
		"bin/pip": trap,
		"hook.js": "require('fs').writeFileSync('" + home + "/ran', '')",
	})
	t.Chdir(repo + "/sub")
	text, err := Policy(repo+"/sub", home, []string{
		"PATH=" + repo + "/bin:../bin:" + os.Getenv("PATH"), "NODE_OPTIONS=--require " + repo + "/hook.js",
		"PIP_CONFIG_FILE=" + repo + "/pip.conf",
		"CARGO_HOME=" + repo + "/.cargo", "npm_config_local_prefix=" + repo, "npm_config_registry=https://repo.test/",
	})
	want := []string{
		"go.test", "go2.test", "sum.test", "scope.test", "npm.test:8443", "pip.test", "pip2.test", "git.test:22",
		"cargo.test",
	}
	if err != nil || !slices.Equal(slices.Sorted(slices.Values(hosts(text))), slices.Sorted(slices.Values(want))) ||
		strings.Contains(text, "hunter2") {
		t.Errorf("%v, with hosts %q in:\n%s", err, hosts(text), text)
	}
	if _, err := os.Stat(home + "/ran"); err == nil {
		t.Error("a program of the workspace's was run")
	}
}

func TestWhatCannotBeLearntIsAComment(t *testing.T) {
	home := t.TempDir()
	write(t, home, map[string]string{
		"bin/go":           "#!/bin/sh\necho hunter2 >&2; exit 3",
		"repo/config.toml": "[registries.c]\nindex = 'https://repo.test/'", ".cargo/x": "",
		"bin/pip": "#!/bin/sh\n[ $1 = config ] || echo '  -i, " +
			"--index-url <url>  Base URL (default https://index.test/simple). More (text).'",
	})
	if err := os.Symlink("../repo/config.toml", home+"/.cargo/config.toml"); err != nil {
		t.Fatal(err)
	}
	text, err := Policy(home+"/repo", home, []string{"PATH=" + home + "/bin"})
	for _, want := range []string{"exit status 3", "npm is not on the PATH", "config.toml leads into the workspace"} {
		if err != nil || !strings.Contains(text, want) || strings.Contains(text, "hunter2") ||
			!slices.Equal(hosts(text), []string{"index.test"}) {
			t.Errorf("%v; want %q in:\n%s", err, want, text)
		}
	}
}

func TestNoPartOfAPasswordPassesForAHost(t *testing.T) {
	for _, list := range []string{
		"https://me:12/34@a.test", "https://me:12#34@a.test", "https://me:12?34@a.test", "https://me:p@ss/x@a.test",
		"https://me:12,34@a.test", "https://me:p@ss,x@a.test",
	} {
		for _, raw := range split(list, ",") {
			if host, ok := hostOf(raw); ok && host != "a.test" {
				t.Errorf("%s gives %s", list, host)
			}
		}
	}
}
