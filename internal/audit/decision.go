package audit

import (
	"cmp"
	"fmt"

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

// Request is the request for approval that a denial has raised, or found raised already.
type Request struct {
	ID    string       `json:"id,omitempty"`
	State RequestState `json:"state"`
}

// RequestState is what a [Request] was at the time of the denial.
type RequestState string

// The states of a request.
const (
	Waiting        RequestState = "waiting"
	WaitingForRoot RequestState = "waiting_for_root"
	Rejected       RequestState = "rejected"
	// NotRaised has no id: too many requests were waiting.
	NotRaised RequestState = "not_raised"
)

// Sentence returns the words with which the reason of such a denial ends, or none for the zero Request.
func (r Request) Sentence() string {
	switch r.State {
	case Waiting:
		return "A person must approve request " + r.ID + ", outside the sandbox; then a retry works."
	case WaitingForRoot:
		return "An administrator must approve request " + r.ID +
			", as root and outside the sandbox; then a retry works."
	case Rejected:
		return "A person has rejected request " + r.ID + " for it."
	case NotRaised:
		return fmt.Sprintf("A person must approve it, but %d requests are waiting already, so none was raised.",
			MaxWaiting)
	}
	return ""
}

// MaxWaiting is how many of a sandbox's requests may wait at once.
const MaxWaiting = 64
