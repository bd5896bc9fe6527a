package config

import (
	"errors"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/git/remote"
)

const users = `[core]
	editor = mine
[alias]
	st = !git status
[remote "origin"]
	url = git@private.test:r.git
	push = refs/heads/main
[remote "public"]
	url = https://ok.test/team/r.git
	uploadpack = bin/up
`

func newJudge() Judge {
	return Judge{Remotes: &Remotes{}, MayReach: func(a remote.Address) error {
		if a.Host != "ok.test" && a.Scheme != remote.Local {
			return errors.New("no rule allows it")
		}
		return nil
	}}
}

// check fails the test unless err has the words, or is nil and there are none.
func check(t *testing.T, text string, err error, words string) {
	t.Helper()
	if (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %q, for:\n%.300s", err, words, text)
	}
}

func TestAdditions(t *testing.T) {
	for added, words := range map[string]string{
		"[user]\n\tname = \"A \\\"B\\\"\" ; why\n":                      "",
		"[USER]\r\n\tEmail = a@b.test\r\n":                              "",
		"[branch \"a/b\"]\n\tremote = origin\n\tmerge = refs/heads/a\n": "",
		"[remote \"new\"]\n\turl = https://ok.test/r\n\tmirror\n":       "",
		"[submodule \"a\"]\n\tupdate = rebase\n":                        "",
		"[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n":             "",

		"[core]\n\tfsmonitor = ./run\n":                             "core.fsmonitor is not known",
		"[Core]\n\tHooksPath = a\n":                                 "core.hookspath",
		"[core]\n\teditor = mine\n":                                 "core.editor",
		"[core]\n\tworktree = /home\n":                              "core.worktree",
		"[invented]\n\tlater = true\n":                              "invented.later",
		"[submodule \"a\"]\n\tupdate = !./run\n":                    "submodule.a.update",
		"[filter \"lfs\"]\n\tclean = ./run\n":                       "filter.lfs.clean",
		"[include]\n\tpath = config\n":                              "cycle",
		"[includeIf \"onbranch:a\"]\n\tpath = b\n":                  "cycle",
		"[url \"https://no.test/\"]\n\tinsteadOf = git@\n":          "insteadof",
		"\treceivepack = ./run\n":                                   "remote.public.receivepack",
		"\tpushurl = https://ok.test/r\n":                           "remote.public.pushurl is the address",
		"\tmirror = true\n":                                         "remote.public.mirror",
		"[remote \"new\"]\n\turl = git@ok.test:Team/r/\n\tmirror\n": "remote.new.mirror",
		"[remote \"new\"]\n\turl = https://no.test/r\n":             "no rule allows it",
		"[remote \"new\"]\n\turl = ext::./run\n":                    "remote.new.url",
		"[remote \"new\"]\n\turl = ../a\n\tpromisor = true\n":       "unasked",
		"[remote \"a.test:r\"]\n\turl = https://ok.test/r\n":        "like an address",
		"[branch \"main\"]\n\tpushRemote = https://no.test/r\n":     "branch.main.pushremote",
		"[extensions]\n\trefStorage = files:///home\n":              "extensions.refstorage",
		"[remote \"../a\"]\n\tpartialCloneFilter = blob:none\n":     "unasked",
		"[remote \"new\"]\n\turl = .\n\tuploadpack = bin/up\n":      "remote.new.uploadpack",
		"[remote \"new\"]\n\tmirror = true\n":                       "remote.new.mirror",
		"[user] name = a\n":                                         "line 11",
		"[user]\n\tname = a\\\n\tb\n":                               "line 12",
		"[user\n":                                                   "line 11",
		strings.Repeat("# a\n", MaxSize/4):                          "cannot be read",
	} {
		_, err := newJudge().Change(users, users+added)
		check(t, added, err, words)
	}
}

// Each row replaces some text in what the row before it has left.
func TestChangesInTurn(t *testing.T) {
	const origin = "[remote \"origin\"]\n\turl = git@private.test:r.git\n\tpush = refs/heads/main\n"
	judge, text := newJudge(), users
	for _, row := range []struct{ old, new, words string }{
		{"\teditor = mine\n", "", "core.editor is the user's own"},
		{"private.test", "ok.test", "remote.origin.url is the address"},
		{`"origin"`, `"upstream"`, ""},
		{`"upstream"`, `"origin"`, ""},
		{origin, "[remote \"own\"]\n\turl = https://ok.test/a\n", ""},
		{"ok.test/a", "ok.test/b\n\tmirror", ""},
		{"ok.test/b", "ok.test/team/r", "remote.own.mirror"},
		{`"own"`, `"origin"`, "remote.origin.url is the address"},
	} {
		wanted := strings.Replace(text, row.old, row.new, 1)
		got, err := judge.Change(text, wanted)
		check(t, wanted, err, row.words)
		if err == nil {
			text = got
		}
	}
}

func TestAWorktreesOwnSettingsTakeNoRemote(t *testing.T) {
	judge := newJudge()
	judge.Remotes = nil
	for added, words := range map[string]string{
		"[core]\n\tsparseCheckout = true\n": "", "[remote \"origin\"]\n\tpushurl = https://ok.test/r\n": "--worktree",
	} {
		_, err := judge.Change("", added)
		check(t, added, err, words)
	}
}

func TestASubmodulesWorkTreeIsLeftOut(t *testing.T) {
	got, err := newJudge().Change("", "[core]\n\tbare = false\n\tworktree = ../../../sub\n")
	if err != nil || got != "[core]\n\tbare = false\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSettingsAsPeopleSaveThem(t *testing.T) {
	old := "\ufeff" + strings.ReplaceAll(users, "\n", "\r\n") + "[pager] log = less\\\r\n -R"
	_, err := newJudge().Change(old, old+"\n[user]\n\tname = A\n")
	check(t, old, err, "")
}

// Whatever passes must hold no new setting that runs something when git itself reads it.
func TestGitReadsWhatWasJudged(t *testing.T) {
	pieces := []string{
		"[core]", "[user]", `[branch "a`, `"]`, "\n", "\n", "\n", "\r", "\\", `"`, "#", ";", " ", "\x00", "\ufeff",
		"\v", "name = a", "pager = run", "pager", "[core]\npager = run\n", "[user]\nname = a",
	}
	random, passed := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
	for range 200_000 {
		text := ""
		for range 2 + random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		got, err := newJudge().Change("", text)
		if err == nil && strings.Contains(got, "pager") && len(passed) < 500 {
			passed[got] = true
		}
	}
	if len(passed) < 100 {
		t.Fatalf("only %d texts passed", len(passed))
	}
	for text := range passed {
		list := exec.Command("git", "config", "--file", "-", "--name-only", "--list")
		list.Stdin = strings.NewReader(text)
		if keys, _ := list.Output(); strings.Contains(string(keys), ".pager\n") {
			t.Errorf("%q passes, and git reads:\n%s", text, keys)
		}
	}
}
