package verdict

import (
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/policy"
)

// isProbe reports whether tools try to write a path, and do without. A quiet rule for these would reach too far: it
// would also refuse them where the policy lets them be written.
func isProbe(name string) bool {
	return strings.Contains(name, "/__pycache__") || // Python's cache of a module
		strings.HasSuffix(name, "/.config") || strings.HasSuffix(name, "/.config/go") || // above Go's usage counters
		name == fontCache || path.Dir(name) == fontCache ||
		name == "/usr/lib/chromium/extensions" ||
		strings.HasPrefix(name, "/proc/") && path.Base(name) == "clear_refs" || // Chromium measures its memory
		isLinkTrial(path.Base(name))
}

// fontCache is the system's, which fontconfig tries before the user's.
const fontCache = "/var/cache/fontconfig"

// isLinkTrial recognises _tmp_PID_HEX, with which pnpm tries the folders from / down for a place for its store.
func isLinkTrial(base string) bool {
	rest, prefixed := strings.CutPrefix(base, "_tmp_")
	return prefixed && strings.Trim(rest, "0123456789abcdef") == "_"
}

// isTidying reports whether a folder is the one that Debian's script for Chromium lists at each start, to remove old
// crash reports. It lies in a denied folder, whose rule would be named before a quiet one.
func isTidying(name string) bool {
	return strings.HasSuffix(name, "/.config/chromium/Crash Reports/pending")
}

// searchers are the programs that list each folder above the one they start in, for settings or packages.
var searchers = []string{"bun", "bun.exe", "node", "nodejs", "deno", "esbuild", "claude", "claude.exe"}

// IsSearch reports whether an event is such a look, or Python's for modules in /, where pre-commit starts it.
func IsSearch(e *audit.Event, workspace string) bool {
	if e.Kind != audit.File || e.Op != string(policy.Read) || e.Verdict == audit.Allow {
		return false
	}
	folder, program := path.Split(e.Process.Exe)
	if e.Target == "/" && strings.HasPrefix(program, "python") {
		return true
	}
	above := e.Role == "" && e.Target != workspace && glob.Within(workspace, e.Target)
	return above && (slices.Contains(searchers, program) || strings.HasSuffix(folder, "/claude/versions/"))
}
