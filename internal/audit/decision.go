package audit

import (
	"cmp"

	"github.com/agentd/agentd/policy"
)

// Verdict is what was decided.
type Verdict string

// The verdicts.
const (
	Allow Verdict = "allow"
	Deny  Verdict = "deny"
	// WouldDeny is a refusal that --audit-only has waived.
	WouldDeny Verdict = "would_deny"
	Info      Verdict = "info"
)

// Refuses reports whether the policy said no, whether or not that was enforced.
func (v Verdict) Refuses() bool { return v == Deny || v == WouldDeny }

// plainReasons explain the rules that give no reason of their own.
var plainReasons = map[policy.Kind]string{
	"files.deny":      "The policy denies this path.",
	"files.protect":   "The policy protects this path from changes.",
	"files.no_delete": "The policy keeps this path from being deleted, moved or truncated.",
	"files.ask":       "The policy lets this path change only with a person's approval.",
	"network.ask":     "The policy lets this host be reached only with a person's approval.",
	"commands.ask":    "The policy lets this command run only with a person's approval.",
	"network.deny":    "The policy denies this host.",
	"sockets.deny":    "The policy denies this socket.",
	"commands.deny":   "The policy denies this command.",
	"syscalls.deny":   "The policy denies this system call.",
}

// Decided returns the facts of a decision of the policy.
func Decided(kind Kind, op, target string, d policy.Decision) Facts {
	f := Facts{
		Kind: kind, Op: op, Target: target, Verdict: Allow,
		Rule: d.Rule.Name, List: d.Rule.Kind, Role: d.Rule.Role, Cause: d.Cause(),
	}
	if !d.Allowed || d.Waived {
		f.Verdict = Deny
		f.Reason = cmp.Or(d.Rule.Reason, plainReasons[d.Rule.Kind])
		f.Quiet = d.Rule.Quiet
	}
	if d.Waived {
		f.Verdict = WouldDeny
	}
	return f
}
