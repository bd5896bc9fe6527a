// Package audit is the log of decisions: one JSON object a line, each chained to the one before.
package audit

import (
	"cmp"
	"strconv"
	"strings"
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

	// These say for programs what Rule, Reason and Detail say for people.

	// List is the key under which the rule was written, or that lacks an entry.
	List   policy.Kind  `json:"list,omitempty"`
	Role   policy.Role  `json:"role,omitempty"`
	Cause  policy.Cause `json:"cause,omitempty"`
	Action Action       `json:"action,omitempty"`
	// A rename or a link has one of these: the end that is not the target.
	From    string  `json:"from,omitempty"`
	To      string  `json:"to,omitempty"`
	Request Request `json:"request,omitzero"`
}

// Action is what was done to a file, where the op alone does not say.
type Action string

// The actions.
const (
	Truncate          Action = "truncate"
	Rename            Action = "rename"
	Link              Action = "link"
	NewFolder         Action = "new_folder"
	NewSymlink        Action = "new_symlink"
	NewSocket         Action = "new_socket"
	NewSpecialFile    Action = "new_special_file"
	Mode              Action = "mode"
	Owner             Action = "owner"
	Times             Action = "times"
	ExtendedAttribute Action = "extended_attribute"
	Attributes        Action = "attributes"
)

// Request is the request for approval that a denial has raised or met.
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
		return "An administrator must approve request " + r.ID + ", as root and outside the sandbox; then a retry works."
	case Rejected:
		return "A person has rejected request " + r.ID + " for it."
	case NotRaised:
		return "A person must approve it, but " + strconv.Itoa(MaxWaiting) + " requests are waiting already, so none was raised."
	}
	return ""
}

// MaxWaiting is how many of a sandbox's requests may wait at once.
const MaxWaiting = 64

// Source is a profile or a file that a policy came from.
type Source struct {
	Name string      `json:"name"`
	Role policy.Role `json:"role"`
}

// SourcesOf lists the sources of a policy, each after those that it extends.
func SourcesOf(rules *policy.Rules) []Source {
	var sources []Source
	for _, source := range rules.Sources {
		sources = append(sources, Source{Name: source.Name, Role: source.Role()})
	}
	return sources
}

// Event is a record of the log. Fields may be added, but never removed or retyped.
type Event struct {
	V    int       `json:"v"`
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
	Host string    `json:"host"`
	Facts
	// Sources are those of the policy, in a sandbox's start and in a reload.
	Sources []Source `json:"sources,omitempty"`
	// Settles lists the requests that a person's decision, or a reload, has settled.
	Settles []string `json:"settles,omitempty"`
	Count   uint64   `json:"count"`
	Tier    Tier     `json:"tier,omitempty"`
	Prev1   string   `json:"prev1,omitempty"`
	Prev0   string   `json:"prev0,omitempty"`
	Prev    string   `json:"prev"`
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
	f.List = d.Rule.Kind
	f.Role = d.Rule.Role
	f.Cause = d.Cause()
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
	OpRecover = "recover"
	// These have FIRST-LAST as their target. No record up to LAST is left, or none of that tier.
	OpExpire        = "expire"
	OpExpireSurplus = "expire_surplus"
	OpExpireAllowed = "expire_allowed"
)

// IsLoss reports whether these are the facts of a [Lost] event.
func (f *Facts) IsLoss() bool { return f.Kind == Daemon && f.Op == OpLost }

// MaxText bounds each text of an event, in bytes.
const MaxText = 16 << 10

// Clean makes the text that a sandbox chose fit for JSON.
func (f *Facts) Clean() {
	for _, s := range []*string{&f.Target, &f.Detail, &f.Reason, &f.Process.Exe} {
		*s = text.UTF8(text.Clip(*s, MaxText))
	}
}

// Tier says how soon a record goes when the log is full: the higher, the sooner. It is fixed when the record is
// written, so that the chain can also pass by the records that go first.
type Tier int

// ExpiredThrough returns the last seq of a removal, if these are the facts of one.
func (f *Facts) ExpiredThrough() uint64 {
	_, through, _ := strings.Cut(f.Target, "-")
	seq, _ := strconv.ParseUint(through, 10, 64)
	return seq
}
