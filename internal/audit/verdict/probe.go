package verdict

import (
	"path"
	"strings"

	"github.com/agentd/agentd/internal/audit"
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

// IsModuleSearch reports whether an event is Python's look for modules in /, where pre-commit starts it.
func IsModuleSearch(e *audit.Event) bool {
	return e.Kind == audit.File && e.Op == string(policy.Read) && e.Target == "/" && e.Verdict != audit.Allow &&
		strings.HasPrefix(path.Base(e.Process.Exe), "python")
}
