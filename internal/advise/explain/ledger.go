// Package explain distils a sandbox's denials for a reader with little room, such as a model: what
// was refused and why, and what a person could change to allow it. It works from events alone, so
// the log gives the same answer as the live sandbox.
package explain

import (
	"path"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
)

const (
	maxGroups  = 8
	maxTargets = 4
	maxNotes   = 4
	maxText    = 400
	// futile is the length of a run of identical denials at which the wording changes.
	futile = 3
)

// Told is the op of the sandbox's event that marks the denials before it as handed to a hook.
const Told = "hook"

// Ledger gathers the events of one sandbox, in bounded memory. Its zero value is empty.
type Ledger struct {
	all, fresh digest
	last       attempt
	streak     uint64
}

// attempt is what makes two denials identical.
type attempt struct {
	kind       audit.Kind
	op, target string
}

// digest keeps the most recent groups, targets and notes, each oldest first.
type digest struct {
	total  uint64
	groups []*group
	notes  []string
}

// cause is what the denials of a group share.
type cause struct {
	kind             audit.Kind
	op, rule, reason string
	// nested says that an inner sandbox was refused.
	nested bool
	// request is the id of the one that the reason names.
	request string
}

type group struct {
	cause
	count   uint64
	targets []target
	// folder holds every target, also those that were dropped. It is empty if they are no paths.
	folder  string
	outcome outcome
	// rejection is the id of the request, its own or a wider one, with which it was rejected.
	rejection string
}

type target struct {
	name, address string
	count         uint64
	repeated      bool
}

// Add takes in an event, of any kind.
func (l *Ledger) Add(e *audit.Event) {
	switch {
	case e.Kind == audit.Lifecycle:
		l.lifecycle(e)
	case e.Verdict == audit.Allow:
		l.note(elevation(e), true)
	case e.Verdict != audit.Deny:
	case e.Kind == audit.Limit:
		l.note(e.Reason, true)
	default:
		sentence, certain := innerSandbox(e)
		if l.note(sentence, certain); !e.Quiet {
			l.deny(e, sentence != "")
		}
	}
}

func (l *Ledger) lifecycle(e *audit.Event) {
	switch e.Op {
	case "reject":
		l.settle(e)
	case Told:
		l.fresh = digest{}
	case "reload", "grant", "approve": // now a retry may well work
		l.settle(e)
		l.streak = 0
		for _, g := range slices.Concat(l.all.groups, l.fresh.groups) {
			for i := range g.targets {
				g.targets[i].repeated = false
			}
		}
	}
}

// note keeps a sentence. Only what is certain is worth a hook's interruption.
func (l *Ledger) note(sentence string, certain bool) {
	if sentence == "" {
		return
	}
	if l.all.note(sentence); certain {
		l.fresh.note(sentence)
	}
}

func (l *Ledger) deny(e *audit.Event, nested bool) {
	t := target{name: e.Target, count: max(e.Count, 1)}
	if len(t.name) > maxText { // masked first, since half a secret would not be recognised
		t.name = text.Clip(secret.Mask(t.name), maxText)
	}
	if e.Kind == audit.Net {
		t.address = text.Clip(e.Detail, maxText)
	}
	if now := (attempt{e.Kind, e.Op, t.name}); now != l.last {
		l.last, l.streak = now, 0
	}
	l.streak += t.count
	t.repeated = l.streak >= futile
	rest, request := cutRequest(e.Reason)
	reason := text.Clip(rest, maxText) + strings.TrimPrefix(e.Reason, rest)
	c := cause{e.Kind, e.Op, text.Clip(e.Rule, maxText), reason, nested, request}
	l.all.add(c, t)
	l.fresh.add(c, t)
}

// renew moves the element that matches to the end of a list, or puts a zero one there in place of
// the oldest, and returns it.
func renew[T any](list *[]T, limit int, matches func(T) bool) *T {
	var element T
	if i := slices.IndexFunc(*list, matches); i >= 0 {
		element = (*list)[i]
		*list = slices.Delete(*list, i, i+1)
	} else if len(*list) == limit {
		*list = slices.Delete(*list, 0, 1)
	}
	*list = append(*list, element)
	return &(*list)[len(*list)-1]
}

func (d *digest) note(sentence string) {
	*renew(&d.notes, maxNotes, func(s string) bool { return s == sentence }) = sentence
}

func (d *digest) add(c cause, t target) {
	slot := renew(&d.groups, maxGroups, func(g *group) bool { return g.cause == c })
	if *slot == nil {
		*slot = &group{cause: c, folder: t.name}
	}
	g := *slot
	d.total, g.count, g.folder = d.total+t.count, g.count+t.count, commonFolder(g.folder, t.name)
	kept := renew(&g.targets, maxTargets, func(old target) bool { return old.name == t.name })
	t.count, t.repeated = t.count+kept.count, t.repeated || kept.repeated
	*kept = t
}

func commonFolder(a, b string) string {
	if !path.IsAbs(a) || !path.IsAbs(b) {
		return ""
	}
	for !holds(a, b) {
		a = path.Dir(a)
	}
	return a
}

// holds reports whether a path is the folder, or lies in it.
func holds(folder, name string) bool {
	rest, ok := strings.CutPrefix(name, folder)
	return ok && (rest == "" || rest[0] == '/' || folder == "/")
}

// Snapshot is a ledger's state at one moment.
type Snapshot struct{ digest }

func (d digest) snapshot() Snapshot {
	d.notes, d.groups = slices.Clone(d.notes), slices.Clone(d.groups)
	for i, g := range d.groups {
		copied := *g
		copied.targets = slices.Clone(g.targets)
		d.groups[i] = &copied
	}
	return Snapshot{d}
}

// All returns everything so far.
func (l *Ledger) All() Snapshot { return l.all.snapshot() }

// Fresh returns what came after the last [Told] event.
func (l *Ledger) Fresh() Snapshot { return l.fresh.snapshot() }

// Empty reports whether there is nothing to tell.
func (s Snapshot) Empty() bool { return s.total == 0 && len(s.notes) == 0 }
