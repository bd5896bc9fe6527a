package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Log {
	t.Helper()
	l, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

var everything = audit.Filter{Viewer: audit.ViewAll()}

func denial(target string) audit.Event {
	return audit.Event{Facts: audit.Facts{Kind: audit.File, Verdict: audit.Deny, Target: target}}
}

func record(l *Log, targets ...string) {
	for _, target := range targets {
		l.Add(denial(target))
	}
	l.Flush()
}

func intact(t *testing.T, dir string) audit.Verification {
	t.Helper()
	v, err := Verify(t.Context(), dir, nil)
	must(t, err)
	if v.Fault != nil {
		t.Fatal(v.Fault)
	}
	return v
}

// expect checks the whole log's chain, and its records: each a target or an op, and a count.
func expect(t *testing.T, l *Log, want ...string) {
	t.Helper()
	var got []string
	l.Flush()
	must(t, l.EachEvent(t.Context(), Position{}, everything, func(e *audit.Event, _ []byte) error {
		name := e.Target
		if e.Kind == audit.Daemon {
			name = e.Op
		}
		got = append(got, fmt.Sprint(name, " ", e.Count))
		return nil
	}, nil))
	intact(t, l.dir)
	if !slices.Equal(got, want) {
		t.Errorf("the log holds %q, want %q", got, want)
	}
}

func TestFolding(t *testing.T) {
	l := open(t, t.TempDir())
	many, otherProcess := denial("a"), denial("a")
	many.Count, otherProcess.Process.PID = 5, 7
	l.mu.Lock() // so that the window cannot close meanwhile
	for _, e := range []audit.Event{denial("a"), denial("b"), many, otherProcess, denial("a")} {
		e.Count = max(e.Count, 1)
		l.queue.add(&e, hashOf(&e.Facts))
	}
	l.mu.Unlock()
	l.Flush()
	record(l, "a")
	expect(t, l, "a 7", "b 1", "a 1", "a 1")
}

func TestUnwrittenEventsAreCounted(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	l := open(t, dir)
	must(t, os.RemoveAll(dir))
	record(l, "a", "a", "b")
	must(t, os.Mkdir(dir, 0o700))
	expect(t, l, "lost 3")
}

// withTexts returns an event with that text in each of the seven places that a sandbox or a user can fill.
func withTexts(s string) audit.Event {
	return audit.Event{
		Facts:   audit.Facts{Target: s, Detail: s, Reason: s, From: s, To: s, Process: audit.Actor{Exe: s}},
		Sources: []audit.Source{{Name: s}},
	}
}

func TestTheZeroFilterSeesNothing(t *testing.T) {
	l := open(t, t.TempDir())
	l.Add(audit.Event{Facts: audit.Facts{Kind: audit.Daemon, Op: audit.OpStart}})
	l.Add(audit.Event{Facts: audit.Facts{Kind: audit.File, Sandbox: audit.Sandbox{ID: "roots", UID: 0}}})
	l.Flush()
	for _, f := range []audit.Filter{{}, {Sandbox: "roots"}} {
		must(t, l.EachLine(t.Context(), f, func(line []byte) error {
			return fmt.Errorf("%+v saw %s", f, line)
		}, nil))
	}
}

func TestLongestRecordCanBeRead(t *testing.T) {
	dir, long := t.TempDir(), strings.Repeat("\x01", 4*audit.MaxText)
	l := open(t, dir)
	e := withTexts(long)
	e.Kind, e.Op = audit.Daemon, "long"
	e.Sources = slices.Repeat(e.Sources, 100)
	l.Add(e)
	must(t, l.Close())
	expect(t, open(t, dir), "long 1")
}

func TestSecretsAreMasked(t *testing.T) {
	l, token := open(t, t.TempDir()), "/tmp/ghp_"+strings.Repeat("a1", 18)
	l.Add(withTexts(token))
	l.Flush()
	if text, err := os.ReadFile(l.End().File); err != nil || strings.Count(string(text), `"/tmp/***"`) != 7 {
		t.Errorf("the log holds %s (%v)", text, err)
	}
}

func TestFollowerSeesEachEventOnce(t *testing.T) {
	l := open(t, t.TempDir())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got, next := "", []string{"a", "b", "c"}
	err := l.EachEvent(ctx, Position{}, everything, func(e *audit.Event, _ []byte) error {
		got += e.Target
		return nil
	}, func() error {
		if len(next) == 0 {
			cancel()
		} else {
			l.Add(denial(next[0])) // the timer writes it
			next = next[1:]
		}
		return nil
	})
	if got != "abc" || !errors.Is(err, context.Canceled) {
		t.Errorf("got %q and %v", got, err)
	}
}

// A FIFO that nobody reads stands for a disk that does not answer.
func TestStalledDiskHoldsUpNobody(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	l, fifo := open(t, dir), filepath.Join(dir, headName)
	must(t, syscall.Mkfifo(fifo, 0o600))
	const total = 4000
	long := strings.Repeat("x", audit.MaxText)
	for i := range total {
		e := denial(long)
		e.Process.PID = i
		l.Add(e)
	}
	l.Flush()
	if lost := l.Totals().Lost; lost == 0 || lost == total || l.Seq() != 0 {
		t.Errorf("%d events are lost and %d written", lost, l.Seq())
	}
	must(t, os.Rename(fifo, fifo+".old"))
	reader, err := os.OpenFile(fifo+".old", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must(t, err)
	defer reader.Close()
	for deadline := time.Now().Add(time.Minute); l.Totals().Lost != total; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the totals are %v", l.Totals())
		}
	}
}

func TestFilters(t *testing.T) {
	dir, start := t.TempDir(), time.Now().Truncate(time.Second)
	l := open(t, dir)
	l.Retain(small)
	const decoy = `"sandbox":{"id":"b1","uid":2},"kind":"net","verdict":"deny"`
	a1, b1 := audit.Sandbox{ID: "a1", Name: "build", UID: 1}, audit.Sandbox{ID: "b1", UID: 2}
	for i, f := range []audit.Facts{
		{Op: "0", Kind: audit.Daemon, Verdict: audit.Info, Target: decoy + `,"op":"start"`},
		{Op: "1", Sandbox: a1, Kind: audit.File, Verdict: audit.Allow, Target: decoy},
		{Op: "2", Sandbox: a1, Kind: audit.File, Verdict: audit.Deny, Target: "a\tb" + strings.Repeat("x", 2000)},
		{Op: "3", Sandbox: b1, Kind: audit.Net, Verdict: audit.Deny, Target: "build"},
		{Op: "stop", Kind: audit.Daemon, Verdict: audit.Info},
	} {
		l.Add(audit.Event{Facts: f, Time: start.Add(time.Duration(i-4) * time.Second)})
	}
	must(t, l.Close())
	for _, l := range []*Log{l, open(t, dir)} {
		for f, want := range map[audit.Filter]string{
			{}: "0123stop", {Sandbox: "build"}: "12", {Sandbox: "a1"}: "12",
			{Sandbox: "b1"}: "3", {Sandbox: "a"}: "",
			{Viewer: audit.ViewUser(2)}: "3stop",
			{Viewer: audit.ViewUser(3)}: "stop", {Viewer: audit.ViewUser(0)}: "stop",
			{Denied: true}: "23", {Kind: audit.Net}: "3", {Grep: "a\tb"}: "2",
			{Grep: "build"}: "3", {Grep: `"kind"`}: "01",
			{Since: start.Add(-2 * time.Second)}: "23stop", {Since: start.Add(time.Hour)}: "",
		} {
			got := ""
			f.Viewer = cmp.Or(f.Viewer, audit.ViewAll())
			must(t, l.EachLine(t.Context(), f, func(line []byte) error {
				got += string(field(line, `"op":"`, '"'))
				return nil
			}, nil))
			if got != want {
				t.Errorf("%+v gave %q, want %q", f, got, want)
			}
		}
	}
}

func TestAnIDWinsOverAName(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	for _, s := range []audit.Sandbox{
		{ID: "b", Name: "a", UID: 2}, {ID: "a", Name: "build", UID: 1},
		{ID: "c", Name: "build", UID: 1}, {ID: "d", Name: "a", UID: 2},
	} {
		e := by(s, denial(""))
		if s.ID == "a" {
			e.Verdict = audit.Allow
		}
		l.Add(e)
	}
	for range 2 { // as it was written, and after a restart
		l.Flush()
		for f, want := range map[audit.Filter]string{
			{Sandbox: "a"}: "a", {Sandbox: "a", Denied: true}: "",
			{Sandbox: "a", Viewer: audit.ViewUser(2)}: "bd",
			{Sandbox: "build"}:                        "ac", {Sandbox: "d"}: "d",
		} {
			var got string
			f.Viewer = cmp.Or(f.Viewer, audit.ViewAll())
			must(t, l.EachEvent(t.Context(), Position{}, f, func(e *audit.Event, _ []byte) error {
				got += e.Sandbox.ID
				return nil
			}, nil))
			if got != want {
				t.Errorf("%+v: got %q, want %q", f, got, want)
			}
		}
		must(t, l.Close())
		l = open(t, dir)
	}
}

// Nothing is written meanwhile, as when the disk stalls.
func TestFloodsLeaveRoomForOthers(t *testing.T) {
	var q queue
	serial, long := 0, strings.Repeat("x", 1000)
	add := func(owner audit.Sandbox, verdict audit.Verdict) bool {
		serial++
		e := audit.Event{Count: 1, Facts: audit.Facts{Sandbox: owner, Verdict: verdict, Target: long}}
		e.Process.PID = serial
		return q.add(&e, hashOf(&e.Facts))
	}
	flood := func(owner audit.Sandbox) (kept int) {
		for add(owner, audit.Deny) {
			kept++
		}
		if !add(owner, audit.Info) {
			t.Errorf("there is no room for the end of %v", owner)
		}
		return kept
	}
	alone := flood(audit.Sandbox{ID: "loud", UID: 1})
	if kept := flood(audit.Sandbox{ID: "sibling", UID: 1}); kept < 1000 {
		t.Errorf("another sandbox has room for %d denials", kept)
	}
	for i := range 100 {
		flood(audit.Sandbox{ID: fmt.Sprint("loud-", i), UID: 1})
	}
	if !add(audit.Sandbox{ID: "quiet sibling", UID: 1}, audit.Deny) {
		t.Error("the user's quiet sandbox has no room for a denial")
	}
	if kept := flood(audit.Sandbox{ID: "quiet", UID: 2}); kept < 1000 {
		t.Errorf("another user has room for %d denials", kept)
	}
	for _, b := range q.take() {
		q.release(b)
	}
	if again := flood(audit.Sandbox{ID: "loud", UID: 1}); again != alone {
		t.Errorf("there was room for %d denials, and now for %d", alone, again)
	}
}

func TestStalledReaderHoldsNoFile(t *testing.T) {
	l := open(t, t.TempDir())
	record(l, numbered(2000)...)
	first := l.End().File
	var last uint64
	must(t, l.EachLine(t.Context(), everything, func(line []byte) error {
		last++
		if seqOf(line) != last {
			t.Fatalf("record %d is %s", last, line)
		}
		if last > 1 {
			return nil
		}
		must(t, l.Close())
		must(t, os.Remove(first))
		descriptors, _ := filepath.Glob("/proc/self/fd/*")
		for _, fd := range descriptors {
			name, _ := os.Readlink(fd)
			if strings.Contains(name, filepath.Base(first)) && strings.Contains(name, t.Name()) {
				t.Errorf("%s is still open", name)
			}
		}
		return nil
	}, nil))
	if last == 0 {
		t.Error("nothing was read")
	}
}
