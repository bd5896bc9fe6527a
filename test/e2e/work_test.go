//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/agentd/agentd/test/internal/harness"
)

// Everyday tools work under the default profile with an empty home, and are refused nothing that
// the user would be told about.
func TestWork(t *testing.T) {
	t.Parallel()
	const identity = "[user]\nname = dev\nemail = dev@ok.test\n"
	for name, work := range map[string]struct {
		files  map[string]string
		script string
		slow   bool
	}{
		"git": {files: map[string]string{"../.gitconfig": identity, "a": "works\n"}, script: `
			git init -q; git add a; git commit -qm first; git clone -q . copy; git -C copy gc -q; cat copy/a`},
		"cc": {
			files:  map[string]string{"a.c": "int puts(const char *);\nint main(void) { puts(\"works\"); }\n"},
			script: "cc a.c; ./a.out",
		},
		"python": {files: map[string]string{"word.py": "def say(s): return s\n", "main.py": `
import asyncio, multiprocessing, tempfile, word
if __name__ == "__main__":
    asyncio.run(asyncio.sleep(0))
    with tempfile.TemporaryFile(), multiprocessing.Pool(2) as pool:
        print(*pool.map(word.say, ["works"]))
`}, script: "python3 main.py; test -d __pycache__"},
		"go": {slow: true, files: map[string]string{
			"go.mod": "module hello\n", "main.go": "package main\n\nfunc main() { println(\"works\") }\n",
		}, script: "go build; ./hello 2>&1; test -s ~/.cache/go-build/README"},
		"npm": {slow: true, files: map[string]string{
			"package.json":     `{"name": "app", "version": "1.0.0"}`,
			"lib/package.json": `{"name": "lib", "version": "1.0.0", "scripts": {"postinstall": "echo works >built"}}`,
		}, script: "npm install --offline --no-audit --no-update-notifier --install-links ./lib >&2; " +
			"cat node_modules/lib/built; test -d ~/.npm/_cacache"},
	} {
		t.Run(name, func(t *testing.T) {
			if work.slow {
				harness.HostOnly(t)
			}
			t.Parallel()
			c := harness.New(t)
			for file, text := range work.files {
				c.Write(file, text)
			}
			if out := c.Allowed("", work.script, "--fail-on-denial"); out != "works\n" {
				t.Errorf("it printed %q", out)
			}
		})
	}
}

// An included file may hold credentials, so git reads a copy without them.
func TestWorkWithIncludedGitSettings(t *testing.T) {
	harness.HostOnly(t)
	t.Parallel()
	c := harness.New(t)
	c.Write("../.gitconfig", "[include]\npath = ~/.gitconfig.local\n")
	c.Write("../.gitconfig.local", "[user]\nname = dev\n[github]\ntoken = abcdefgh\n")
	c.Refused("", "git config github.token")
	if out := c.Allowed("", "git config user.name", "--fail-on-denial"); strings.TrimSpace(out) != "dev" {
		t.Errorf("git printed %q", out)
	}
}
