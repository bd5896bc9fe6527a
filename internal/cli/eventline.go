package cli

import (
	"cmp"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
)

func formatEvent(e *audit.Event, colour bool) string {
	paint := func(code, s string) string {
		if s = text.Line(s); colour && code != "" {
			return "\x1b[" + code + "m" + s + "\x1b[0m"
		}
		return s
	}
	const dim = "2"
	verdict := map[audit.Verdict]string{audit.Deny: "1;31", audit.WouldDeny: "33", audit.Allow: "32"}[e.Verdict]
	parts := []string{
		paint(dim, e.Time.Local().Format(time.DateTime)), paint("", cmp.Or(e.Sandbox.Name, e.Sandbox.ID, "-")),
		paint(verdict, fmt.Sprintf("%-5s", e.Verdict)), paint("", fmt.Sprintf("%-7s %-7s", e.Kind, e.Op)),
	}
	add := func(when bool, code, format string, args ...any) {
		if when {
			parts = append(parts, paint(code, fmt.Sprintf(format, args...)))
		}
	}
	add(e.Target != "", "1", "%s", e.Target)
	add(e.Detail != "", "", "(%s)", text.Clip(e.Detail, 200))
	add(e.Count > 1 || e.Op == audit.OpLost, "", "x%d", e.Count)
	add(e.Process.PID != 0 && (e.Kind != audit.Exec || e.Verdict.Refuses()), dim, "by %s[%d]", path.Base(e.Process.Exe), e.Process.PID)
	add(e.Reason != "", "", "- %s", e.Reason)
	add(e.Verdict.Refuses(), dim, "[%s]", e.Rule)
	add(e.Quiet, dim, "(quiet)")
	return strings.TrimRight(strings.Join(parts, " "), " ")
}
