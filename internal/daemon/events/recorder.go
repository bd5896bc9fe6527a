package events

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/verdict"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

const (
	// maxKinds is how many kinds of denial a summary lists.
	maxKinds = 32
	// MaxTarget bounds a target in a summary.
	MaxTarget = 512
	// TimeLimit is the op of the event at the time limit.
	TimeLimit = "time"
)

// Recorder takes all of one sandbox's events to the log. It also sums them up, for the person who ran the sandbox and
// for the agent in it.
type Recorder struct {
	log    *Log
	owner  audit.Sandbox
	policy func() *policy.Policy
	// OnDenial sees each denial first, and may add a request to it. Set it before the first event.
	OnDenial func(*audit.Event)
	// Workspace is resolved. Set it before the sandbox has a process.
	Workspace string
	// unownedBefore is the log's unownedLoss at the start.
	unownedBefore uint64
	seen          atomic.Uint64

	mu sync.Mutex
	// sum's Lost is what earlier daemons recorded as lost.
	sum    api.Summary
	waived uint64
	ledger explain.Ledger
}

// Recorder returns one for a sandbox, whose policy in force current returns.
func (l *Log) Recorder(owner audit.Sandbox, current func() *policy.Policy) *Recorder {
	return &Recorder{log: l, owner: owner, policy: current, unownedBefore: l.unownedLoss()}
}

// Add records an event. It does not wait for the disk.
func (r *Recorder) Add(e audit.Event) {
	r.seen.Add(1)
	if e.Verdict == audit.Allow && !r.wanted(&e) {
		return
	}
	e.Quiet = e.Quiet || verdict.IsHarmless(&e, r.Workspace)
	if e.Verdict == audit.Deny && r.OnDenial != nil {
		r.OnDenial(&e)
	}
	e.Sandbox = r.owner
	r.count(&e)
	r.log.Add(e)
}

// Flush returns when the events so far are in the log's files.
func (r *Recorder) Flush() { r.log.Flush() }

// Seen returns how many events it has been given.
func (r *Recorder) Seen() uint64 { return r.seen.Load() }

// wanted reports whether an allowed operation belongs in the log. For an audit-only sandbox the
// kernel reports them all, since it does not know which would have been refused.
func (r *Recorder) wanted(e *audit.Event) bool {
	p := r.policy()
	switch {
	case e.Kind == audit.Socket && e.Target == api.OwnSocket(r.owner.ID):
		return false
	case !p.AuditOnly, e.Op == audit.OpRequest:
		return true
	case e.Kind == audit.File && e.Op == string(policy.Read):
		return p.Audits(policy.Read)
	case e.Kind == audit.File:
		return p.Audits(policy.Write)
	case e.Kind == audit.Exec:
		return p.Audits(policy.Exec)
	case e.Kind == audit.Net, e.Kind == audit.Socket:
		return p.Audits(policy.Connect)
	}
	return true
}

// Recall counts an event that an earlier daemon recorded.
func (r *Recorder) Recall(e *audit.Event) {
	r.count(e)
	if e.IsLoss() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sum.Lost += e.Count
	}
}

func (r *Recorder) count(e *audit.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ledger.Add(e)
	switch {
	case e.Kind == audit.Limit:
		r.note(e.Reason)
		r.sum.TimedOut = r.sum.TimedOut || e.Op == TimeLimit
	case e.Kind == audit.Lifecycle && e.Op == audit.OpPause: // only the broker's has a reason
		r.note(e.Reason)
	case e.ProxyFailed():
		r.sum.Unsent += max(e.Count, 1)
	case e.Quiet && e.Verdict == audit.Deny:
		r.sum.Quiet += max(e.Count, 1)
	case e.Quiet:
	case e.Verdict == audit.WouldDeny:
		r.waived += max(e.Count, 1)
	case e.Verdict == audit.Deny:
		r.countDenial(e)
	}
}

func (r *Recorder) countDenial(e *audit.Event) {
	count := max(e.Count, 1)
	r.sum.Denials += count
	target := text.UTF8(text.Clip(secret.Mask(e.Target), MaxTarget))
	for i := range r.sum.First {
		if d := &r.sum.First[i]; d.Target == target && d.Op == e.Op && d.Kind == e.Kind {
			d.Count += count
			return
		}
	}
	if len(r.sum.First) < maxKinds {
		d := api.Denial{Kind: e.Kind, Op: e.Op, Target: target, Rule: e.Rule, Reason: e.Reason, Count: count}
		r.sum.First = append(r.sum.First, d)
	}
}

// Note adds a sentence to the summary.
func (r *Recorder) Note(sentence string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.note(sentence)
}

func (r *Recorder) note(sentence string) {
	if sentence != "" && !slices.Contains(r.sum.Notes, sentence) {
		r.sum.Notes = append(r.sum.Notes, sentence)
	}
}

// Summary sums up the events so far. Its Lost counts all that may have been this sandbox's and are not in the log.
func (r *Recorder) Summary() api.Summary {
	lost := r.log.LostOf(r.owner.ID) + max(r.log.unownedLoss(), r.unownedBefore) - r.unownedBefore
	r.mu.Lock()
	defer r.mu.Unlock()
	sum := r.sum
	sum.Lost += lost
	sum.First = append([]api.Denial{}, sum.First...)
	sum.Notes = append([]string{}, sum.Notes...)
	if r.waived > 0 {
		sum.Notes = append(sum.Notes, fmt.Sprintf("Without --audit-only, %d of its operations would have been "+
			"refused. See: agentctl learn %s", r.waived, r.owner.ID))
	}
	return sum
}

// All returns the denials so far.
func (r *Recorder) All() explain.Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ledger.All()
}

// TakeFresh returns the denials that no hook has been handed yet, and marks the place in the log for the next
// daemon. The two are one step, so that each denial is told once.
func (r *Recorder) TakeFresh(failed bool) explain.Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	fresh := r.ledger.Fresh(failed)
	if fresh.Empty() {
		r.ledger.SkipCall()
		return fresh
	}
	told := Lifecycle(audit.OpHook, "", "")
	if failed {
		told.Target = audit.AfterFailure
	}
	told.Sandbox = r.owner
	r.ledger.Add(&told)
	r.log.Add(told)
	return fresh
}
