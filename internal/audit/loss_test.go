package audit

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func by(owner Sandbox, e Event) Event {
	e.Sandbox = owner
	return e
}

func TestLossIsCountedForEachSandbox(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	l := open(t, dir)
	a, b, unharmed := Sandbox{"a", "build", 1}, Sandbox{"b", "", 2}, Sandbox{"c", "", 2}
	must(t, os.RemoveAll(dir))
	for _, e := range []Event{by(a, denial("x")), by(a, denial("y")), by(a, Lost(5, "")), by(b, denial("x"))} {
		l.Add(e)
	}
	l.Flush()
	must(t, os.Mkdir(dir, 0o700))
	l.Add(by(unharmed, denial("x")))
	l.Flush()

	want, reported := map[Sandbox]uint64{a: 7, b: 1}, map[Sandbox]uint64{}
	run := Run{Sandbox: b}
	must(t, l.Read(t.Context(), Position{}, Filter{Kind: Daemon}, func(e *Event, _ []byte) error {
		reported[e.Sandbox] += e.Count
		run.AddLoss(e)
		return nil
	}, nil))
	if !maps.Equal(reported, want) || run.Lost != want[b] {
		t.Errorf("the log reports %v, and %d for %v", reported, run.Lost, b)
	}
	for _, s := range []Sandbox{a, b, unharmed, {}} {
		if got := l.LostOf(s.ID); got != want[s] {
			t.Errorf("%v has lost %d events, want %d", s, got, want[s])
		}
	}
	l.Forget(a.ID)
	if l.LostOf(a.ID) != 0 || l.Lost() != 8 {
		t.Errorf("%d are still counted for %v, and %d in all", l.LostOf(a.ID), a, l.Lost())
	}
}

func TestOneUsersFloodCostsAnotherNothing(t *testing.T) {
	verdicts, long := []Verdict{Allow, Deny, Info}, strings.Repeat("x", 1000)
	var q queue
	serial := 0
	add := func(owner Sandbox, v Verdict) bool {
		serial++
		e := Event{Count: 1, Facts: Facts{Sandbox: owner, Verdict: v, Target: long, Process: Actor{PID: serial}}}
		return q.add(&e, e.hash())
	}
	for _, v := range verdicts {
		for i := range 20 {
			for room := true; room; {
				room = add(Sandbox{ID: fmt.Sprint("loud-", i), UID: 1}, v)
			}
		}
	}
	for _, v := range verdicts {
		for i := range 500 {
			if !add(Sandbox{ID: "other", UID: 2}, v) {
				t.Fatalf("another user's event %d with the verdict %s is dropped", i, v)
			}
		}
	}
	if len(q.dropped) != 20 {
		t.Errorf("the dropped events are %v", q.dropped)
	}
}
