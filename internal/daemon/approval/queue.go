// Package approval keeps a sandbox's requests: the refusals that wait for a person, and those that a person has
// rejected. Nothing here allows anything. An approval is a change of the policy, which package livepolicy makes.
package approval

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/internal/daemon/state"
	"github.com/agentd/agentd/policy"
)

const maxRejected = 1024

// Request is an approval that a refusal has asked for. Its Ask never changes.
type Request struct {
	ID string `json:"id"`
	policy.Ask
	Rule     string      `json:"rule"`
	Reason   string      `json:"reason"`
	Process  audit.Actor `json:"process"`
	Time     time.Time   `json:"time"`
	Rejected bool        `json:"rejected,omitempty"`
	// Shown is a tool's call as the log has it, and Masked says that this leaves something out. A sandbox
	// can make anything look like a secret, so the person who decides is shown the whole, which is never stored.
	Shown  string `json:"shown,omitempty"`
	Masked bool   `json:"masked,omitempty"`
	whole  string
}

// Queue is one sandbox's requests. Set its fields before the first call.
type Queue struct {
	Owner audit.Sandbox
	// Dir is where they are kept for the next daemon.
	Dir string
	// Policy returns the one in force.
	Policy func() *policy.Policy
	Record func(audit.Event)
	// KnownAs returns the names that lead to an address. IsFolder says no in doubt.
	KnownAs  func(netip.Addr) []string
	IsFolder func(path string) bool

	mu   sync.Mutex
	list []Request // oldest first
	// changed is set while somebody waits.
	changed chan struct{}
}

// Changed returns what is closed when a request is next raised or settled.
func (q *Queue) Changed() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	return q.changed
}

func (q *Queue) file() string { return filepath.Join(q.Dir, "requests.json") }

// Load reads an earlier daemon's. It loses nothing that confines: what is forgotten is refused, and asked for again.
func (q *Queue) Load() {
	text, err := os.ReadFile(q.file())
	if err == nil {
		err = json.Unmarshal(text, &q.list)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Error("cannot read a sandbox's requests", "sandbox", q.Owner.ID, "error", err)
	}
	q.list = slices.DeleteFunc(q.list, func(r Request) bool { return r.Masked && !r.Rejected })
}

// save follows each change, with q.mu held.
func (q *Queue) save() {
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
	if err := state.WriteJSON(q.file(), q.list); err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Error("cannot save a sandbox's requests", "sandbox", q.Owner.ID, "error", err)
	}
}

// NotFound is the error for a request that the caller does not have.
func NotFound(id string) error {
	return api.NotFound.Errorf("you have no request %q; it may be settled, or its sandbox may have ended. "+
		"agentctl pending lists them", id)
}

// Get returns a request, whether it waits or was rejected.
func (q *Queue) Get(id string) (Request, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.IndexFunc(q.list, func(r Request) bool { return r.ID == id }); i >= 0 {
		return q.list[i], nil
	}
	return Request{}, NotFound(id)
}

// Pending returns the requests that await a person, oldest first.
func (q *Queue) Pending() (list []api.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.list {
		if !r.Rejected && q.Policy().Waits(r.Ask) { // one may have been raised while the rules changed
			list = append(list, q.Describe(r))
		}
	}
	return list
}

// Describe returns a request as the person who decides is shown it.
func (q *Queue) Describe(r Request) api.Request {
	d := api.Request{
		ID: r.ID, Sandbox: q.Owner, Op: r.Op, Target: cmp.Or(r.whole, r.Shown, r.Target), Subtree: r.Subtree,
		NeedsRoot: r.Root, Rule: r.Rule, Reason: r.Reason, Process: r.Process, Time: r.Time,
		OnlyPublic: q.Policy().OnlyPublic(r.Ask),
	}
	for _, ports := range r.Ports {
		d.Ports = append(d.Ports, ports.String())
	}
	return d
}

// Words says for the log what a request covers, without its secrets.
func (q *Queue) Words(r Request) string {
	r.whole = ""
	return q.Describe(r).Covers()
}

// Approvable returns a request if c may approve it. It may have been rejected, but must lift no other rejection.
func (q *Queue) Approvable(c api.Caller, id string) (Request, error) {
	r, err := q.Get(id)
	if err != nil {
		return r, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch inside, rejected := q.rejectedIn(r.Ask); {
	case r.Root && !c.IsRoot():
		return r, api.Forbidden.Errorf("request %s comes from the administrator's baseline, "+
			"so only root can approve it", id)
	case !q.Policy().Waits(r.Ask):
		return r, api.Conflict.Errorf("the rules have changed since request %s, "+
			"and approving it would allow nothing", id)
	case rejected:
		return r, api.Conflict.Errorf("request %s takes in %q, which was rejected; approve %s first to undo that, "+
			"or else the folder's other requests one by one", id, inside.Target, inside.ID)
	}
	return r, nil
}

// rejectedIn returns a rejection inside a folder, which approving the folder would lift.
func (q *Queue) rejectedIn(folder policy.Ask) (Request, bool) {
	for _, r := range q.list {
		inside := r.Ask
		if inside.Op == policy.Delete || inside.Op == policy.Write {
			inside.Op = folder.Op // deleting is a change
		}
		if r.Rejected && folder.Subtree && folder.Covers(inside) && !r.Covers(folder) {
			return r, true
		}
	}
	return Request{}, false
}

// Reject keeps a request refused, and all that it covers from being asked for again.
func (q *Queue) Reject(by audit.Actor, id string) (api.Request, error) {
	r, err := q.Get(id)
	if err != nil {
		return api.Request{}, err
	}
	e := events.Lifecycle(audit.OpReject, id, fmt.Sprintf("User %d does not let the sandbox %s.", by.UID, q.Words(r)))
	e.Process = by
	q.NameSettled(&e, r.Covers)

	q.mu.Lock()
	defer q.mu.Unlock()
	// An earlier rejection stays, since this one may be undone.
	replaced := func(other Request) bool { return other.ID == id || !other.Rejected && r.Covers(other.Ask) }
	r.Rejected = true
	q.list = append(slices.DeleteFunc(q.list, replaced), r)
	if len(q.list) > maxRejected+audit.MaxWaiting {
		oldest := slices.IndexFunc(q.list, func(r Request) bool { return r.Rejected })
		q.list = slices.Delete(q.list, oldest, oldest+1)
	}
	q.save()
	q.Record(e)
	return q.Describe(r), nil
}

// NameSettled lists in the event of a decision the requests that it settles.
func (q *Queue) NameSettled(e *audit.Event, settled func(policy.Ask) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.list {
		if settled(r.Ask) {
			e.Settles = append(e.Settles, r.ID)
		}
	}
	e.Detail = strings.Join(e.Settles, " ")
}

// Forget drops a request that has been approved.
func (q *Queue) Forget(id string) { q.drop(func(r Request) bool { return r.ID == id }) }

// Prune drops the waiting requests that the policy in force has no use for.
func (q *Queue) Prune() {
	q.drop(func(r Request) bool { return !r.Rejected && !q.Policy().Waits(r.Ask) })
}

func (q *Queue) drop(unwanted func(Request) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := len(q.list)
	q.list = slices.DeleteFunc(q.list, unwanted)
	if len(q.list) != before {
		q.save()
	}
}
