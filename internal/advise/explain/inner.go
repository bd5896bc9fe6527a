package explain

import (
	"path"
	"strings"

	"github.com/agentd/agentd/internal/advise/sensitive"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

const (
	redundant = " agentd confines the whole tree already. "
	switches  = "A person can turn it off: in Claude Code with the setting sandbox.enabled: false, " +
		"in Codex with --sandbox danger-full-access, in Gemini CLI with GEMINI_SANDBOX=false."

	bubblewrap = "An inner sandbox (bubblewrap) could not start, since it needs namespaces and mounts." +
		redundant + switches
	chromium = "Chromium's own sandbox could not start, since it needs namespaces." + redundant +
		"Chromium runs without it when given --no-sandbox."
	container = "A container or jail could not start, since it needs namespaces and mounts." + redundant +
		"The command itself can run without one."
	landlock = "An inner sandbox (Landlock) could not start." + redundant + switches
	// Programs such as xz ask for Landlock and do without.
	landlockProbe = "A program asked for Landlock, which is unavailable here. " +
		"Most carry on; if one stopped, its inner sandbox could not start." + redundant + switches
	listener = "An inner sandbox (a seccomp listener) could not start." + redundant +
		"The command itself can run without it."
)

// innerSandbox returns a sentence if a denial kept another sandbox from starting.
func innerSandbox(e *audit.Event) (sentence string, certain bool) {
	if e.Kind != audit.Syscall {
		return "", false
	}
	is := func(programs string) bool {
		return sensitive.MatchesAny(strings.Fields(programs), path.Base(e.Process.Exe))
	}
	switch e.Target {
	case "landlock_create_ruleset":
		if is("codex* landrun nono") {
			return landlock, true
		}
		if is("xz") {
			return "", false
		}
		return landlockProbe, false
	case "landlock_restrict_self":
		return landlock, true
	case "seccomp":
		if e.Cause == policy.CauseSecondListener {
			return listener, true
		}
	case "clone", "unshare", "setns", "mount", "pivot_root", "chroot":
		switch {
		case is("bwrap codex*"):
			return bubblewrap, true
		case is("chrom* headless_shell electron msedge"):
			return chromium, true
		case is("podman runc crun firejail nsjail rootlesskit"):
			return container, true
		}
	}
	return "", false
}

// elevation returns a sentence if a program was run to become root. That raises no denial: the
// program starts without its set-user-ID bit, and gives up.
func elevation(e *audit.Event) string {
	if e.Kind != audit.Exec || e.Sandbox.UID == 0 {
		return ""
	}
	switch program := path.Base(e.Target); program {
	case "sudo", "sudo.ws", "sudo-rs", "su", "doas", "pkexec":
		return program + " cannot work here: nothing in a sandbox gains privileges, whatever the policy. " +
			"The command may work without it; otherwise a person can run it outside."
	}
	return ""
}
