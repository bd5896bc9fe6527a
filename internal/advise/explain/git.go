package explain

import (
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// git fails in many ways for want of a key or a login, some of which raise no denial. But the programs that it starts
// show what it was trying to do.

const byName = " That serves them only under the names that they have at the start."

var gitNotes = map[policy.GitUse]string{
	policy.GitFetch: "git asked a remote from inside, where it has none of the user's keys or credentials. " +
		"If that failed, a person can let it fetch from the remotes of the workspace's repository by starting the " +
		"sandbox with --allow-git fetch." + byName,
	policy.GitPush: "git tried to push from inside, where it has none of the user's keys or credentials. " +
		"If that failed, a person can let it push to the remotes of the workspace's repository by starting the " +
		"sandbox with --allow-git push." + byName,
	policy.GitSign: "git tried to sign from inside, where it has none of the user's keys. " +
		"If that failed, a person can have commits and tags signed outside by starting the sandbox with " +
		"--allow-git sign.",
}

// gitTrail follows what git starts.
type gitTrail struct {
	// pushes says that the last of git's commands to reach a remote was a push.
	pushes bool
	// note is for the last program that would need a key or a login, until another of git's commands starts.
	note string
}

// follow takes in an exec, and returns a sentence if the program would need a key or a login.
func (t *gitTrail) follow(e *audit.Event) string {
	if e.Kind != audit.Exec {
		return ""
	}
	words := strings.Fields(strings.ReplaceAll(e.Detail, "'", ""))
	has := func(wanted ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(wanted, word) })
	}
	var use policy.GitUse
	switch program := path.Base(e.Target); {
	case program == "git" && has("push", "fetch", "pull", "clone", "ls-remote"):
		*t = gitTrail{pushes: has("push") || t.pushes && has("ls-remote")} // Git LFS lists before it pushes
	case program == "ssh" && has("git-receive-pack"), strings.HasPrefix(program, "git-remote-http") && t.pushes:
		use = policy.GitPush
	case program == "ssh" && has("git-upload-pack"), strings.HasPrefix(program, "git-remote-http"):
		use = policy.GitFetch
	case program == "ssh-keygen" && has("sign") && has("git"), strings.HasPrefix(program, "gpg") && has("-bsau"):
		use = policy.GitSign
	}
	if use != "" {
		t.note = gitNotes[use]
	}
	return gitNotes[use]
}

// after returns the sentence for a denial that has probably made such a program fail, once.
func (t *gitTrail) after(e *audit.Event) string {
	note := t.note
	if e.Kind == audit.Syscall || e.Quiet {
		return ""
	}
	t.note = ""
	return note
}
