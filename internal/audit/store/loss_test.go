package store

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/audit"
)

func by(owner audit.Sandbox, e audit.Event) audit.Event {
	e.Sandbox = owner
	return e
}

func TestLossIsCountedForEachSandbox(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	l := open(t, dir)
	a, b := audit.Sandbox{ID: "a", Name: "build", UID: 1}, audit.Sandbox{ID: "b", UID: 2}
	unharmed := audit.Sandbox{ID: "c", UID: 2}
	must(t, os.RemoveAll(dir))
	for _, e := range []audit.Event{
		by(a, denial("x")), by(a, denial("y")), by(a, audit.Lost(5, "")), by(b, denial("x")),
	} {
		l.Add(e)
	}
	l.Flush()
	must(t, os.Mkdir(dir, 0o700))
	l.Add(by(unharmed, denial("x")))
	l.Flush()

	want, reported := map[audit.Sandbox]uint64{a: 7, b: 1}, map[audit.Sandbox]uint64{}
	run := audit.Run{Sandbox: b}
	daemons := audit.Filter{Viewer: audit.ViewAll(), Kind: audit.Daemon}
	must(t, l.EachEvent(t.Context(), Position{}, daemons, func(e *audit.Event, _ []byte) error {
		reported[e.Sandbox] += e.Count
		run.AddLoss(e)
		return nil
	}, nil))
	if !maps.Equal(reported, want) || run.Lost != want[b] {
		t.Errorf("the log reports %v, and %d for %v", reported, run.Lost, b)
	}
	for _, s := range []audit.Sandbox{a, b, unharmed, {}} {
		if got := l.LostOf(s.ID); got != want[s] {
			t.Errorf("%v has lost %d events, want %d", s, got, want[s])
		}
	}
	l.Forget(a.ID)
	if l.LostOf(a.ID) != 0 || l.Totals().Lost != 8 {
		t.Errorf("%d are still counted for %v, and %d in all", l.LostOf(a.ID), a, l.Totals().Lost)
	}
}

func TestOneUsersFloodCostsAnotherNothing(t *testing.T) {
	verdicts, long := []audit.Verdict{audit.Allow, audit.Deny, audit.Info}, strings.Repeat("x", 1000)
	var q queue
	serial := 0
	add := func(owner audit.Sandbox, v audit.Verdict) bool {
		serial++
		e := audit.Event{Count: 1, Facts: audit.Facts{Sandbox: owner, Verdict: v, Target: long}}
		e.Process.PID = serial
		return q.add(&e, hashOf(&e.Facts))
	}
	for _, v := range verdicts {
		for i := range 20 {
			for room := true; room; {
				room = add(audit.Sandbox{ID: fmt.Sprint("loud-", i), UID: 1}, v)
			}
		}
	}
	for _, v := range verdicts {
		for i := range 500 {
			if !add(audit.Sandbox{ID: "other", UID: 2}, v) {
				t.Fatalf("another user's event %d with the verdict %s is dropped", i, v)
			}
		}
	}
	if len(q.dropped) != 20 {
		t.Errorf("the dropped events are %v", q.dropped)
	}
}
