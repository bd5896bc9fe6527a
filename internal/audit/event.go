// Package audit is the log of decisions: one JSON object a line, each chained to the one before.
package audit

import (
	"cmp"
	"time"

	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/policy"
)

// Kind is what an event is about.
type Kind string

// The kinds of event.
const (
	File      Kind = "file"
	Exec      Kind = "exec"
	Net       Kind = "net"
	DNS       Kind = "dns"
	Socket    Kind = "socket"
	Syscall   Kind = "syscall"
	Process   Kind = "process"
	Limit     Kind = "limit"
	Tool      Kind = "tool"
	Lifecycle Kind = "sandbox"
	Daemon    Kind = "daemon"
)

// Kinds lists every kind.
var Kinds = []Kind{File, Exec, Net, DNS, Socket, Syscall, Process, Limit, Tool, Lifecycle, Daemon}

// OpRequest is the op of a [Net] event about the use of a credential.
const OpRequest = "request"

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

// Sandbox says whose event it is.
type Sandbox struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	UID  uint32 `json:"uid"`
}

// Actor is the process that an event is about.
type Actor struct {
	PID  int    `json:"pid"`
	PPID int    `json:"ppid"`
	UID  uint32 `json:"uid"`
	Exe  string `json:"exe"`
}

// Facts is all that makes two events the same.
type Facts struct {
	Sandbox Sandbox `json:"sandbox,omitzero"`
	Kind    Kind    `json:"kind"`
	Op      string  `json:"op"`
	Verdict Verdict `json:"verdict"`
	Target  string  `json:"target"`
	Detail  string  `json:"detail,omitempty"`
	Rule    string  `json:"rule,omitempty"`
	Reason  string  `json:"reason,omitempty"`
	Quiet   bool    `json:"quiet,omitempty"`
	Layer   string  `json:"layer,omitempty"`
	Process Actor   `json:"process,omitzero"`
}

// Event is a record of the log. Fields may be added, but never removed or retyped.
type Event struct {
	V    int       `json:"v"`
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
	Host string    `json:"host"`
	Facts
	Count uint64 `json:"count"`
	Tier  Tier   `json:"tier,omitempty"`
	Prev1 string `json:"prev1,omitempty"`
	Prev0 string `json:"prev0,omitempty"`
	Prev  string `json:"prev"`
}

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
	f := Facts{Kind: kind, Op: op, Target: target, Verdict: Allow, Rule: d.Rule.Name}
	if !d.Allowed || d.Waived {
		f.Verdict, f.Reason, f.Quiet = Deny, cmp.Or(d.Rule.Reason, plainReasons[d.Rule.Kind]), d.Rule.Quiet
	}
	if d.Waived {
		f.Verdict = WouldDeny
	}
	return f
}

// Lost returns the event that stands for count events that could not be kept.
func Lost(count uint64, reason string) Event {
	return Event{Facts: Facts{Kind: Daemon, Op: OpLost, Verdict: Info, Reason: reason}, Count: count}
}

// The ops of the events that the log writes about itself.
const (
	OpLost    = "lost"
	opRecover = "recover"
	// These have FIRST-LAST as their target. No record up to LAST is left, or none of that tier.
	opExpire        = "expire"
	opExpireSurplus = "expire_surplus"
	opExpireAllowed = "expire_allowed"
)

// IsLoss reports whether these are the facts of a [Lost] event.
func (f *Facts) IsLoss() bool { return f.Kind == Daemon && f.Op == OpLost }

const maxText = 16 << 10

// Clean makes the text that a sandbox chose fit for JSON.
func (f *Facts) Clean() {
	for _, s := range []*string{&f.Target, &f.Detail, &f.Reason, &f.Process.Exe} {
		*s = text.UTF8(text.Clip(*s, maxText))
	}
}
