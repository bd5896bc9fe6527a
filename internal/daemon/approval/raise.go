package approval

import (
	"crypto/rand"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/daemon/events"
	"github.com/agentd/agentd/policy"
)

// crowd is how many requests may wait in one folder before the next is for all of it. rm -r asks for
// each file, and an editor for a new temporary name each time.
const crowd = 4

// Raise finds or makes the request for a denial that an approval would lift, and names it in the event.
func (q *Queue) Raise(e *audit.Event) {
	if ask, waits := q.askOf(&e.Facts); waits {
		q.raise(e, Request{Ask: ask})
	}
}

// RaiseCall is Raise for the call of a tool, which a policy knows by its digest. shown is whole without its secrets.
func (q *Queue) RaiseCall(e *audit.Event, digest, shown, whole string) {
	ask := policy.Ask{Op: policy.Call, Target: digest}
	q.raise(e, Request{Ask: ask, Shown: shown, Masked: shown != whole, whole: whole})
}

func (q *Queue) raise(e *audit.Event, r Request) {
	q.mu.Lock()
	known, found := q.find(r.Ask)
	q.mu.Unlock()
	if !found {
		// This look can be slow, so the lock is not held for it.
		if r.Op == policy.Delete && e.Action != audit.Truncate {
			r.Subtree = q.IsFolder(r.Target)
		}
		r.Rule, r.Reason = e.Rule, e.Reason
		r.Process, r.Time = e.Process, time.Now().UTC()
		known = q.add(r)
	}
	e.Request = known
	e.Reason = strings.TrimSpace(e.Reason + " " + known.Sentence())
}

// An event spells a byte that is not UTF-8 like this, so such a target may not be the file's name.
var escapedByte = regexp.MustCompile(`\\x[89a-f][0-9a-f]`)

// askOf returns the approval that would have let a refused operation through. It asks the policy, since
// that may have changed while the event was on its way.
func (q *Queue) askOf(f *audit.Facts) (ask policy.Ask, waits bool) {
	p := q.Policy()
	switch {
	case f.Kind == audit.File || f.Kind == audit.Exec:
		ask, waits = p.AskFile(policy.Op(f.Op), f.Target)
		// Programs get by without what is refused quietly, such as a link that they then copy.
		waits = waits && !escapedByte.MatchString(f.Target) && (!f.Quiet || p.File(ask.Op, ask.Target).Rule.Quiet)
	case f.Kind == audit.DNS:
		ask, waits = p.AskLookup(f.Target)
		waits = waits && (!f.Quiet || p.Lookup(f.Target).Rule.Quiet)
	case f.Kind == audit.Net && (f.Op == audit.OpConnect || f.Op == audit.OpSend):
		return q.askOfConnection(p, f)
	}
	return ask, waits
}

func (q *Queue) askOfConnection(p *policy.Policy, f *audit.Facts) (policy.Ask, bool) {
	host, digits, _ := net.SplitHostPort(f.Target)
	port, _ := strconv.ParseUint(digits, 10, 16) // nothing waits on port 0
	names := []string{""}
	addr, notAddress := netip.ParseAddr(host)
	if notAddress != nil {
		names[0] = host
		addr = f.Address() // none, if a stream named the host
	} else if !f.Quiet {
		names = append(names, q.KnownAs(addr)...)
	}
	for _, name := range names {
		if ask, waits := p.AskHost(name, addr, f.Op == audit.OpSend, uint16(port)); waits {
			probe := f.Quiet && notAddress != nil && !p.Host(name, addr, f.Op == audit.OpSend, uint16(port)).Rule.Quiet
			return ask, !probe
		}
	}
	return policy.Ask{}, false
}

// find returns the request that covers an ask, or the fact that there is no room for another.
func (q *Queue) find(ask policy.Ask) (audit.Request, bool) {
	waiting := 0
	for _, r := range q.list {
		// A folder's request that can no longer be approved stands for nothing in it.
		if r.Covers(ask) && (r.Rejected || r.Target == ask.Target || !q.holdsRejection(r.Ask)) {
			return r.reference(), true
		}
		if !r.Rejected {
			waiting++
		}
	}
	return audit.Request{State: audit.NotRaised}, waiting >= audit.MaxWaiting
}

func (q *Queue) holdsRejection(folder policy.Ask) bool {
	_, found := q.rejectedIn(folder)
	return found
}

func (r Request) reference() audit.Request {
	switch {
	case r.Rejected:
		return audit.Request{ID: r.ID, State: audit.Rejected}
	case r.Root:
		return audit.Request{ID: r.ID, State: audit.WaitingForRoot}
	}
	return audit.Request{ID: r.ID, State: audit.Waiting}
}

func (q *Queue) add(r Request) audit.Request {
	q.mu.Lock()
	defer q.mu.Unlock()
	if known, found := q.find(r.Ask); found {
		return known
	}
	r.ID = strings.ToLower(rand.Text()[:8])
	r.Ask = q.widen(r.Ask)
	q.list = append(q.list, r)
	q.save()
	e := events.Lifecycle(audit.OpAsk, r.ID, "The sandbox asks to "+q.Words(r)+".")
	e.Rule, e.Process = r.Rule, r.Process
	q.Record(e)
	return r.reference()
}

// widen returns the ask for the nearest crowded folder around an ask, or else that ask. The folder must itself
// wait for the same approval, and hold nothing that a person has rejected.
func (q *Queue) widen(ask policy.Ask) policy.Ask {
	if ask.Op != policy.Write && ask.Op != policy.Delete {
		return ask
	}
	for dir := path.Dir(ask.Target); dir != "/"; dir = path.Dir(dir) {
		folder, waits := q.Policy().AskFile(ask.Op, dir)
		folder.Subtree = true
		if !waits || folder.Root != ask.Root || q.holdsRejection(folder) {
			break
		}
		within := 0
		for _, r := range q.list {
			// A request for a folder counts once for all in it.
			isOuter := func(outer Request) bool { return outer.ID != r.ID && outer.Covers(r.Ask) }
			if folder.Covers(r.Ask) && !slices.ContainsFunc(q.list, isOuter) {
				within++
			}
		}
		if within >= crowd {
			return folder
		}
	}
	return ask
}
