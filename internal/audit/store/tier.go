package store

import (
	"cmp"
	"maps"

	"github.com/agentd/agentd/internal/audit"
)

const (
	// lasting is for denials and life-cycle events. Records from before there were tiers have it too.
	lasting audit.Tier = iota
	// surplus is for those of a sandbox that has had its share of the lasting tier.
	surplus
	// allowed is for allowed operations.
	allowed
)

func tierOf(line []byte) audit.Tier {
	return audit.Tier(min(number(fact(line, `,"tier":`, ',')), uint64(allowed)))
}

// links are the next record's prev1 and prev0: the digests of the last record of tier 1 or lower, and of the last
// of tier 0. So the records that are left when a tier is removed still form a chain, which nothing has rewritten.
// An empty prev1 is the same as prev, and an empty prev0 the same as prev1.
type links struct{ prev1, prev0 string }

// pass moves on by one record, which has that tier and that prev.
func (l *links) pass(t audit.Tier, prev string) {
	switch {
	case t == lasting:
		*l = links{}
	case t == surplus && l.prev0 != "":
		l.prev1 = ""
	case t == surplus:
		*l = links{prev0: cmp.Or(l.prev1, prev)}
	case l.prev1 == "":
		l.prev1 = prev
	}
}

func linksOf(line []byte) links {
	return links{string(fact(line, `,"prev1":"`, '"')), string(fact(line, `,"prev0":"`, '"'))}
}

func prevOf(line []byte) string { return string(fact(line, `,"prev":"`, '"')) }

// chain is what the writer needs, beside the last record's digest, to link the next one.
type chain struct {
	links
	// hasRecord says that the open file holds a record, and hasSurplus one of that tier.
	hasRecord, hasSurplus bool
}

// link gives a record the links that it can come to need. A file loses a tier all at once, so a link to the
// record's own tier is needed within a file, and one to a lower tier only by whichever record is left first in it.
func (c *chain) link(e *audit.Event, prev string) {
	switch {
	case e.Tier == lasting, !c.hasRecord, e.Tier == surplus && !c.hasSurplus:
		e.Prev1, e.Prev0 = c.prev1, c.prev0
	case e.Tier == surplus:
		e.Prev1, e.Prev0 = c.prev1, ""
	default:
		e.Prev1, e.Prev0 = "", ""
	}
	e.Prev = prev
	c.hasRecord = true
	c.hasSurplus = c.hasSurplus || e.Tier == surplus
	c.pass(e.Tier, prev)
}

const (
	// Of the lasting tier, a sandbox gets this part of the log's size for each kind of event, and a user that part.
	sandboxParts, userParts = 64, 4
	// assumedSize stands in for an unlimited size, which may be limited later.
	assumedSize = 1 << 30
	// leastShare is what a sandbox gets of each kind, whatever its user's others have taken.
	leastShare = 8 << 10
)

// ledger counts the bytes that sandboxes and users have written to the lasting tier since the log was opened.
type ledger map[holder]*account

type account struct {
	since  uint64 // the seq of the first record that it counts
	total  int64
	byKind map[audit.Kind]int64
}

// tierFor chooses the tier of a record in a log of that size.
func (l ledger) tierFor(e *audit.Event, size int64) audit.Tier {
	switch {
	case e.Verdict == audit.Allow, e.Kind == audit.Daemon && e.Op == audit.OpExpireAllowed:
		return allowed
	case e.Kind == audit.Daemon && e.Op == audit.OpExpireSurplus:
		return surplus
	case e.Starts(), e.Ends(), e.Kind == audit.Daemon && (e.Op == audit.OpExpire || e.Op == audit.OpRecover):
		return lasting
	}
	sandbox := l[holder{e.Sandbox.ID, e.Sandbox.UID}]
	if sandbox == nil {
		return lasting
	}
	if size <= 0 {
		size = assumedSize
	}
	spent := sandbox.byKind[e.Kind]
	if spent >= size/sandboxParts {
		return surplus
	}
	if user := l[holder{uid: e.Sandbox.UID}]; spent >= leastShare && user != nil && user.total >= size/userParts {
		return surplus
	}
	return lasting
}

// charge counts a lasting record. The daemon's own are counted with root's.
func (l ledger) charge(e *audit.Event, size int) {
	l.account(holder{uid: e.Sandbox.UID}, e.Seq).total += int64(size)
	sandbox := holder{e.Sandbox.ID, e.Sandbox.UID}
	if e.Ends() {
		delete(l, sandbox)
	} else {
		l.account(sandbox, e.Seq).byKind[e.Kind] += int64(size)
	}
}

func (l ledger) account(h holder, seq uint64) *account {
	if l[h] == nil {
		l[h] = &account{since: seq, byKind: map[audit.Kind]int64{}}
	}
	return l[h]
}

// renew gives a new share to all whose first records have left the log.
func (l ledger) renew(through uint64) {
	maps.DeleteFunc(l, func(_ holder, a *account) bool { return a.since <= through })
}
