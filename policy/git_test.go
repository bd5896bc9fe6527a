package policy

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// git runs commands in root, apart from the settings of whoever runs the tests.
func git(t *testing.T, root string, commands ...string) {
	t.Helper()
	for _, command := range commands {
		cmd := exec.Command("git",
			strings.Fields("-c user.name=a -c user.email=a@example.com -c protocol.file.allow=always "+command)...)
		cmd.Dir, cmd.Env = root, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + root, "GIT_CONFIG_NOSYSTEM=1"}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %s: %v\n%s", command, err, out)
		}
	}
}

// base leaves out the shared temporary folders, in which the tests' files lie.
var base = &Spec{Profile: "base"}

func TestNoRepository(t *testing.T) {
	root, site := tree(t)
	wantGuards(t, mustLoad(t, base, site), root+"/ws",
		map[string]string{".git/config": "judged", ".git/hooks/a": "hook", "a/.git": "judged", ".git/HEAD": "",
			"HEAD": "judged"})
}

func TestPlainRepository(t *testing.T) {
	root, site := tree(t)
	git(t, root, "init ws", "-C ws config core.hooksPath tools/hooks",
		"-C ws config includeIf.onbranch:a]b.path ../shared.cfg")
	write(t, root+"/ws/shared.cfg", "[core] hooksPath = \"more hooks\" # on one line\n")
	write(t, root+"/home/.gitconfig", "[core]\n\thooksPath = .githooks\n")
	p := mustLoad(t, base, site)
	wantRights(t, p, root+"/ws", map[string]string{
		".git/hooks/pre-commit": "r",
		"tools/hooks/a":         "r",
		"shared.cfg":            "r",
		"more hooks/a":          "r",
		".githooks/a":           "r",
		".git/index":            "rwd",
		".git/objects/a":        "rwd",
		".git/HEAD":             "rwd",
	})
	wantGuards(t, p, root+"/ws", map[string]string{
		".git/config": "judged", ".git/commondir": "judged", ".git/config.worktree": "judged",
		"clone/.git/config": "judged", "clone/.GIT/Hooks/a": "hook", ".git/hooks/a.sample": "",
		"shared.cfg": "autoloaded", "trees/one/tools/hooks/pre-commit": "autoloaded", ".git/index": "",
	})
	if p.Rename(root+"/ws/.git", root+"/ws/old", os.ModeDir).Allowed {
		t.Error(".git can be moved aside")
	}
}

func TestLinkedWorktree(t *testing.T) {
	root, site := tree(t)
	git(t, root, "init main", "-C main commit --allow-empty -m a", "-C main worktree add ../ws",
		"-C main worktree add ../other")
	p := mustLoad(t, base, site)
	wantRights(t, p, root, map[string]string{
		"main/.git/objects/a": "rwd", "main/.git/worktrees/ws/index": "rwd", "main/a": "", "other/a": "",
	})
	wantGuards(t, p, root, map[string]string{
		"ws/.git":                                   "judged",
		"main/.git/config":                          "judged",
		"main/.git/hooks/a":                         "hook",
		"main/.git/worktrees/ws/commondir":          "judged",
		"main/.git/worktrees/ws/gitdir":             "judged",
		"main/.git/worktrees/other/config.worktree": "judged",
	})
	p = mustLoad(t, &Spec{Profile: "review"}, site)
	wantRights(t, p, root, map[string]string{"ws/a": "r", "main/.git/objects/a": "r"})
}

func TestSubmodule(t *testing.T) {
	root, site := tree(t)
	git(t, root, "init lib", "-C lib commit --allow-empty -m a", "init ws", "-C ws submodule add ../lib deps/lib")
	want := map[string]string{
		".git/modules/deps/lib/config": "judged", ".git/modules/deps/lib/hooks/a": "hook", "deps/lib/.git": "judged",
	}
	wantGuards(t, mustLoad(t, base, site), root+"/ws", want)
	site.Workspace = root + "/ws/deps/lib"
	p := mustLoad(t, base, site)
	wantGuards(t, p, root+"/ws", want)
	wantRights(t, p, root+"/ws",
		map[string]string{".git/modules/deps/lib/index": "rwd", "deps/lib/a": "rwd", ".git/index": ""})
}

func TestADisguiseCannotHideASubmodule(t *testing.T) {
	root, site := tree(t, "ws/.git/modules/headless/config", "ws/.git/modules/deps/objects/",
		"ws/.git/modules/deps/lib/config")
	write(t, root+"/ws/.git/modules/deps/HEAD", "ref: refs/heads/main\n")
	wantGuards(t, mustLoad(t, base, site), root+"/ws/.git/modules",
		map[string]string{"headless/hooks/a": "hook", "deps/lib/config": "judged", "deps/lib/index": ""})
}

func TestAShutFolderCannotHideASubmodule(t *testing.T) {
	root, site := tree(t, "ws/.git/modules/a/config")
	site.UID = uint32(os.Getuid())
	for _, dir := range []string{"/ws/.git", "/ws/.git/modules", "/ws/.git/modules/a"} {
		must(t, os.Chmod(root+dir, 0))
		_, _, err := load(base, nil, site)
		must(t, os.Chmod(root+dir, 0o755))
		wantError(t, err, "base:", dir+`" cannot be searched`)
	}
}

func TestForgedGitFileOpensNothing(t *testing.T) {
	root, site := tree(t)
	git(t, root, "init victim", "-C victim commit --allow-empty -m a", "-C victim worktree add ../other")
	write(t, root+"/ws/worktrees/a/gitdir", root+"/ws/.git")
	write(t, root+"/ws/worktrees/a/commondir", root+"/victim/.git")
	targets := []string{"../victim/.git", "../victim/.git/worktrees/other", "worktrees/a", "../home", "/", ""}
	for _, target := range targets {
		write(t, root+"/ws/.git", "gitdir: "+target+"\n")
		wantRights(t, mustLoad(t, base, site), root,
			map[string]string{"victim/.git/objects": "", "home/a": "", "ws/a": "rwd"})
	}
}

func TestDecoysCannotHideASubmodule(t *testing.T) {
	t.Parallel()
	root, site := tree(t, "ws/.git/modules/")
	for i := range maxGitItems {
		must(t, os.Mkdir(fmt.Sprint(root, "/ws/.git/modules/", i), 0o755))
	}
	_, _, err := load(base, nil, site)
	wantError(t, err, "base:", "too many")
}
