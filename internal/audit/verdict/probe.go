package verdict

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/linux/proc"
	"github.com/agentd/agentd/internal/match/glob"
	"github.com/agentd/agentd/internal/text"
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

var (
	// searchers list each folder above the one they start in, for settings or packages.
	searchers = strings.Fields("bun bun.exe node nodejs deno esbuild claude")
	browsers  = strings.Fields("chrome chromium headless_shell chrome-headless-shell")
	// browserServices are what those call for updates, the time and the like, whatever page they show.
	browserServices = text.LazyRegexp(`^(` +
		`(update|safebrowsing|content-autofill|optimizationguide-pa)\.googleapis\.com|` +
		`(clients\d|android\.clients|mtalk)\.google\.com|[\w.-]+\.gvt1\.com)$`)
	// busProbers ask the session's bus for a keyring or the colour scheme.
	busProbers = append(strings.Fields("claude codex node nodejs gh gsettings"), browsers...)
	// agents ask the tmux that they run in what it can do. Gemini CLI is node.
	agents = strings.Fields("claude codex node")
)

// IsHarmless reports whether an event is of something that one program tries by itself, and does without. A quiet rule
// would hide the same from any program, and where it denies, could not be lifted by an allowance or an approval.
func IsHarmless(e *audit.Event, workspace string) bool {
	if !e.Verdict.Refuses() {
		return false
	}
	program := programAt(e.Process.Exe)
	unlisted := e.Role == ""
	switch e.Kind {
	case audit.File:
		if e.Op != string(policy.Read) { // a lock that Claude Code takes for its older versions' sake
			return unlisted && program == "claude" && isStateLock(path.Base(e.Target))
		}
		above := unlisted && e.Target != workspace && glob.Within(workspace, e.Target)
		// pre-commit starts Python in /, where that looks for modules.
		return above && slices.Contains(searchers, program) || e.Target == "/" && strings.HasPrefix(program, "python")
	case audit.Socket:
		if program == "tmux" {
			parent, _ := os.Readlink(proc.Path(e.Process.PPID, "exe")) // if it has ended, the denial is shown
			return unlisted && slices.Contains(agents, programAt(parent))
		}
		isBus := path.Base(e.Target) == "bus" || strings.Contains(e.Target, "/dbus")
		return unlisted && isBus && slices.Contains(busProbers, program)
	case audit.DNS, audit.Net:
		host, _, _ := strings.Cut(e.Target, ":")
		announcements := program == "codex" && host == "raw.githubusercontent.com" // no setting stops that
		return announcements || slices.Contains(browsers, program) && browserServices().MatchString(host)
	}
	return false
}

func isStateLock(name string) bool {
	return strings.Contains(name, "claude") && strings.HasSuffix(name, ".lock")
}

func programAt(exe string) string {
	folder, program := path.Split(exe)
	if program == "claude.exe" || strings.HasSuffix(folder, "/claude/versions/") {
		return "claude"
	}
	return program
}
