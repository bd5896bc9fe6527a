package sandbox

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/agentd/agentd/internal/api"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/wording"
	"github.com/agentd/agentd/policy"
)

const (
	maxPending  = 64
	maxRejected = 1024
	// crowd is how many requests may wait in one folder before the next is for all of it. rm -r asks for
	// each file, and an editor for a new temporary name each time.
	crowd = 4
)

// request is an approval that a refusal has asked for. Its Ask never changes.
type request struct {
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

// asks has a lock and a file of its own, since events arrive while the sandbox's lock is held.
type asks struct {
	mu   sync.Mutex
	list []request // oldest first
}

func (s *Sandbox) requestsFile() string { return filepath.Join(s.dir(), "requests.json") }

// loadRequests loses nothing that confines: what is forgotten is refused, and asked for again.
func (s *Sandbox) loadRequests() {
	text, err := os.ReadFile(s.requestsFile())
	if err == nil {
		err = json.Unmarshal(text, &s.asks.list)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Error("cannot read a sandbox's requests", "sandbox", s.ID, "error", err)
	}
	s.asks.list = slices.DeleteFunc(s.asks.list, func(r request) bool { return r.Masked && !r.Rejected })
}

// saveRequests is called with s.asks.mu held.
func (s *Sandbox) saveRequests() {
	if err := saveJSON(s.requestsFile(), s.asks.list); err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Error("cannot save a sandbox's requests", "sandbox", s.ID, "error", err)
	}
}

// An event spells a byte that is not UTF-8 like this, so such a target may not be the file's name.
var escapedByte = regexp.MustCompile(`\\x[89a-f][0-9a-f]`)

// askOf returns the approval that would have let a refused operation through. It asks the policy, since
// that may have changed while the event was on its way.
func (s *Sandbox) askOf(f *audit.Facts) (a policy.Ask, waits bool) {
	p := s.policy()
	switch {
	case f.Kind == audit.File || f.Kind == audit.Exec:
		a, waits = p.AskFile(policy.Op(f.Op), f.Target)
		// Programs get by without what is refused quietly, such as a link that they then copy.
		waits = waits && !escapedByte.MatchString(f.Target) && (!f.Quiet || p.File(a.Op, a.Target).Rule.Quiet)
	case f.Kind == audit.DNS:
		a, waits = p.AskLookup(f.Target)
		waits = waits && (!f.Quiet || p.Lookup(f.Target).Rule.Quiet)
	case f.Kind == audit.Net && (f.Op == "connect" || f.Op == "send"):
		return s.askOfConnection(p, f)
	}
	return a, waits
}

func (s *Sandbox) askOfConnection(p *policy.Policy, f *audit.Facts) (policy.Ask, bool) {
	host, digits, _ := net.SplitHostPort(f.Target)
	port, _ := strconv.ParseUint(digits, 10, 16) // nothing waits on port 0
	addr, notAddress := netip.ParseAddr(host)
	names := []string{host}
	if notAddress != nil {
		addr, _ = netip.ParseAddr(f.Detail) // none, if a stream named the host
	} else if names[0] = ""; !f.Quiet {
		names = append(names, s.names.KnownAs(addr)...)
	}
	for _, name := range names {
		if a, waits := p.AskHost(name, addr, f.Op == "send", uint16(port)); waits {
			return a, true
		}
	}
	return policy.Ask{}, false
}

// raise finds or makes the request for a denial that an approval would lift, and names it in the reason.
func (s *Sandbox) raise(e *audit.Event) {
	if a, waits := s.askOf(&e.Facts); waits {
		s.raiseFor(e, request{Ask: a})
	}
}

func (s *Sandbox) raiseFor(e *audit.Event, a request) {
	r, found := s.findRequest(a.Ask)
	if !found {
		if a.Op == policy.Delete && !strings.HasPrefix(e.Detail, wording.Truncate) {
			a.Subtree = s.isFolder(a.Target) // in doubt, it is the name alone
		}
		a.Rule, a.Reason, a.Process, a.Time = e.Rule, e.Reason, e.Process, time.Now().UTC()
		r = s.addRequest(a)
	}
	switch {
	case r.ID == "":
		e.Reason += fmt.Sprintf(" A person must approve it, but %d requests are waiting already, so none was raised.", maxPending)
	case r.Rejected:
		e.Reason += wording.Rejected(r.ID)
	default:
		e.Reason += wording.Waiting(r.ID, r.Root)
	}
	e.Reason = strings.TrimSpace(e.Reason)
}

// findRequest also reports a full list as found, with no request.
func (s *Sandbox) findRequest(a policy.Ask) (request, bool) {
	s.asks.mu.Lock()
	defer s.asks.mu.Unlock()
	return s.asks.find(a)
}

func (q *asks) find(a policy.Ask) (request, bool) {
	pending := 0
	for _, r := range q.list {
		// A folder's request that can no longer be approved stands for nothing in it.
		if r.Covers(a) && (r.Rejected || r.Target == a.Target || q.rejectedIn(r.Ask).ID == "") {
			return r, true
		} else if !r.Rejected {
			pending++
		}
	}
	return request{}, pending >= maxPending
}

// rejectedIn returns a rejection inside a folder that approving a would lift, or no request.
func (q *asks) rejectedIn(a policy.Ask) request {
	for _, r := range q.list {
		inside := r.Ask
		if inside.Op == policy.Delete || inside.Op == policy.Write {
			inside.Op = a.Op // deleting is a change
		}
		if r.Rejected && a.Subtree && a.Covers(inside) && !r.Covers(a) {
			return r
		}
	}
	return request{}
}

func (s *Sandbox) addRequest(r request) request {
	q := &s.asks
	q.mu.Lock()
	defer q.mu.Unlock()
	if known, found := q.find(r.Ask); found {
		return known
	}
	r.ID, r.Ask = strings.ToLower(rand.Text()[:8]), q.widen(r.Ask, s.policy())
	q.list = append(q.list, r)
	s.saveRequests()
	s.add(audit.Event{Facts: audit.Facts{
		Kind: audit.Lifecycle, Op: "ask", Verdict: audit.Info, Target: r.ID, Rule: r.Rule, Process: r.Process,
		Reason: "The sandbox asks to " + s.loggedScope(r) + ".",
	}})
	return r
}

// widen returns the ask for the nearest crowded folder around a, or else a. The folder must itself wait for
// the same approval, and hold nothing that a person has rejected.
func (q *asks) widen(a policy.Ask, p *policy.Policy) policy.Ask {
	if a.Op != policy.Write && a.Op != policy.Delete {
		return a
	}
	for dir := path.Dir(a.Target); dir != "/"; dir = path.Dir(dir) {
		folder, waits := p.AskFile(a.Op, dir)
		if folder.Subtree = true; !waits || folder.Root != a.Root || q.rejectedIn(folder).ID != "" {
			break
		}
		within := 0
		for _, r := range q.list {
			if folder.Covers(r.Ask) && !slices.ContainsFunc(q.list, func(outer request) bool { return outer.ID != r.ID && outer.Covers(r.Ask) }) {
				within++ // a request for a folder counts for all in it
			}
		}
		if within >= crowd {
			return folder
		}
	}
	return a
}

// settledIDs lists the requests that a decision settles, for its event.
func (s *Sandbox) settledIDs(settled func(policy.Ask) bool) string {
	s.asks.mu.Lock()
	defer s.asks.mu.Unlock()
	var ids []string
	for _, r := range s.asks.list {
		if settled(r.Ask) {
			ids = append(ids, r.ID)
		}
	}
	return strings.Join(ids, " ")
}

// settleRequests drops the pending requests that the policy in force no longer has a use for.
func (s *Sandbox) settleRequests() {
	s.asks.mu.Lock()
	defer s.asks.mu.Unlock()
	before := len(s.asks.list)
	s.asks.list = slices.DeleteFunc(s.asks.list, func(r request) bool { return !r.Rejected && !s.policy().Waits(r.Ask) })
	if len(s.asks.list) != before {
		s.saveRequests()
	}
}

func (s *Sandbox) describeRequest(r request) api.Request {
	d := api.Request{
		ID: r.ID, Sandbox: audit.Sandbox{ID: s.ID, Name: s.Name, UID: s.User.UID}, Op: r.Op, Target: cmp.Or(r.whole, r.Shown, r.Target), Subtree: r.Subtree,
		NeedsRoot: r.Root, Rule: r.Rule, Reason: r.Reason, Process: r.Process, Time: r.Time,
	}
	for _, ports := range r.Ports {
		d.Ports = append(d.Ports, ports.String())
	}
	return d
}

// loggedScope says what a request covers, without its secrets.
func (s *Sandbox) loggedScope(r request) string {
	r.whole = ""
	return s.describeRequest(r).Scope()
}

// Pending returns the requests that await a person, oldest first.
func (s *Sandbox) Pending() (list []api.Request) {
	s.asks.mu.Lock()
	defer s.asks.mu.Unlock()
	for _, r := range s.asks.list {
		if !r.Rejected && s.policy().Waits(r.Ask) { // one may have been raised while the rules changed
			list = append(list, s.describeRequest(r))
		}
	}
	return list
}
