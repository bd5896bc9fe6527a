package verdict

import (
	"testing"

	"github.com/agentd/agentd/internal/audit"
)

func TestOnlyAProgramsOwnProbesAreHarmless(t *testing.T) {
	for _, row := range []struct {
		exe        string
		kind       audit.Kind
		op, target string
		want       bool
	}{
		{"/opt/bun", audit.File, "read", "/home/dev", true},
		{"/home/dev/.local/share/claude/versions/2.1.0", audit.File, "read", "/", true},
		{"/opt/bun", audit.File, "read", "/home/dev/other", false},
		{"/opt/bun", audit.File, "write", "/home/dev", false},
		{"/usr/bin/ls", audit.File, "read", "/home/dev", false},
		{"/opt/claude.exe", audit.File, "write", "/home/dev/.claude.lock", true},
		{"/opt/claude.exe", audit.File, "write", "/home/dev/other/Cargo.lock", false},
		{"/opt/codex", audit.Socket, "connect", "/run/user/1000/bus", true},
		{"/usr/bin/systemd-run", audit.Socket, "connect", "/run/user/1000/bus", false},
		{"/opt/codex", audit.Socket, "connect", "/run/docker.sock", false},
		{"/usr/bin/tmux", audit.Socket, "connect", "/tmp/tmux-1000/default", false},
		{"/opt/codex", audit.DNS, "lookup", "raw.githubusercontent.com", true},
		{"/usr/bin/curl", audit.DNS, "lookup", "raw.githubusercontent.com", false},
		{"/opt/chromium", audit.Net, "connect", "update.googleapis.com:443", true},
		{"/opt/chromium", audit.DNS, "lookup", "update.googleapis.com.example.com", false},
	} {
		e := &audit.Event{Facts: audit.Facts{Kind: row.kind, Op: row.op, Target: row.target, Verdict: audit.Deny}}
		e.Process.Exe = row.exe
		if got := IsHarmless(e, "/home/dev/app"); got != row.want {
			t.Errorf("%+v: got %t", row, got)
		}
	}
}
