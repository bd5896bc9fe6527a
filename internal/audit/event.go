// Package audit defines the event: the record of one decision, or of one step in the life of a sandbox or the daemon.
// Package store keeps events on disk, and package sink ships them.
package audit

import (
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/agentd/agentd/policy"
)

// Sandbox says whose event it is.
type Sandbox struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	UID  uint32 `json:"uid"`
	// Container is the id of the container that it is in.
	Container string `json:"container,omitempty"`
	// User is the name that goes with UID.
	User   string `json:"user,omitempty"`
	Labels Labels `json:"labels,omitzero"`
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
	// Digest sums up the policy, in a sandbox's start and in a reload.
	Digest string `json:"digest,omitempty"`
	// AuditOnly is set in the start of a sandbox that is refused only what the baseline refuses.
	AuditOnly bool `json:"audit_only,omitempty"`
	// Status is that of the command, in a sandbox's end.
	Status Status `json:"status,omitzero"`
}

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

// Event is a record of the log. Fields may be added, but never removed, retyped or reordered.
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

// Tier says how soon a record goes when the log is full: the higher, the sooner. It is fixed when the record is
// written, so that the chain can also pass by the records that go first.
type Tier int

// Starts reports whether these are the facts of a sandbox's start.
func (f *Facts) Starts() bool { return f.Kind == Lifecycle && f.Op == OpStart }

// Ends reports whether these are the facts of its end.
func (f *Facts) Ends() bool { return f.Kind == Lifecycle && f.Op == OpEnd }

// Address returns the peer's address, in a [Net] event whose target is a name. It is not valid if none is known.
func (f *Facts) Address() netip.Addr {
	if f.Kind != Net {
		return netip.Addr{}
	}
	addr, _ := netip.ParseAddr(f.Detail)
	return addr
}

// Answers returns the addresses that an allowed lookup was told.
func (f *Facts) Answers() (addresses []netip.Addr) {
	if f.Kind != DNS {
		return nil
	}
	for answer := range strings.FieldsSeq(f.Detail) {
		if addr, err := netip.ParseAddr(answer); err == nil { // an alias ends in a dot
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

// Lost returns the event that stands for count events that could not be kept.
func Lost(count uint64, reason string) Event {
	return Event{Facts: Facts{Kind: Daemon, Op: OpLost, Verdict: Info, Reason: reason}, Count: count}
}

// IsLoss reports whether these are the facts of a [Lost] event.
func (f *Facts) IsLoss() bool { return f.Kind == Daemon && f.Op == OpLost }

// ExpiredThrough returns the last seq of a removal, if these are the facts of one.
func (f *Facts) ExpiredThrough() uint64 {
	_, through, _ := strings.Cut(f.Target, "-")
	seq, _ := strconv.ParseUint(through, 10, 64)
	return seq
}

// ProxyFailed reports whether the sandbox's proxy could not serve a request that it allows.
func (f *Facts) ProxyFailed() bool { return f.Op == OpRequest && f.Verdict == Info && f.Reason != "" }
