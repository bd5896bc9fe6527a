package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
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

func denial(target string) Event {
	return Event{Facts: Facts{Kind: File, Verdict: Deny, Target: target}}
}

func record(l *Log, targets ...string) {
	for _, target := range targets {
		l.Add(denial(target))
	}
	l.Flush()
}

// expect checks the whole log's chain, and its records: each a target or an op, and a count.
func expect(t *testing.T, l *Log, want ...string) {
	t.Helper()
	var got []string
	prev := ""
	l.Flush()
	must(t, l.Read(t.Context(), Position{}, Filter{}, func(e *Event, line []byte) error {
		name := e.Target
		if e.Kind == Daemon {
			name = e.Op
		}
		if got = append(got, fmt.Sprint(name, " ", e.Count)); e.Seq != uint64(len(got)) || e.Prev != prev {
			t.Errorf("the chain breaks at %s", line)
		}
		prev = digest(line)
		return nil
	}, nil))
	if !slices.Equal(got, want) {
		t.Errorf("the log holds %q, want %q", got, want)
	}
}

func TestFolding(t *testing.T) {
	l := open(t, t.TempDir())
	many, otherProcess := denial("a"), denial("a")
	many.Count, otherProcess.Process.PID = 5, 7
	l.mu.Lock() // so that the window cannot close meanwhile
	for _, e := range []Event{denial("a"), denial("b"), many, otherProcess, denial("a")} {
		l.add(e)
	}
	l.flush()
	l.mu.Unlock()
	record(l, "a")
	expect(t, l, "a 7", "b 1", "a 1", "a 1")
}

func TestResumeAcrossFiles(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	record(l, "a")
	l.mu.Lock()
	l.size = fileSize
	l.mu.Unlock()
	record(l, "b")
	must(t, l.Close())
	// A crash can come between making a file and writing to it.
	must(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%020d.jsonl", 3)), nil, 0o600))
	l = open(t, dir)
	record(l, "c")
	expect(t, l, "a 1", "b 1", "c 1")
	if files, _ := l.files(); len(files) != 2 {
		t.Errorf("the files are %q", files)
	}
}

func TestTornLine(t *testing.T) {
	for _, before := range [][]string{{}, {"a"}} {
		dir := t.TempDir()
		l := open(t, dir)
		record(l, append(before, "torn")...)
		end := l.End()
		must(t, errors.Join(l.Close(), os.Truncate(end.File, end.Offset-9)))
		l = open(t, dir)
		record(l, "b")
		expect(t, l, []string{"a 1", "recover 1", "b 1"}[1-len(before):]...)
	}
}

func TestForeignFileIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "notes.jsonl"), []byte("not a record\n"), 0o600))
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "notes.jsonl") {
		t.Errorf("got %v", err)
	}
}

func TestUnwrittenEventsAreCounted(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	l := open(t, dir)
	must(t, os.Remove(dir))
	record(l, "a", "a", "b")
	must(t, os.Mkdir(dir, 0o700))
	expect(t, l, "lost 3")
}

func TestLongestRecordCanBeRead(t *testing.T) {
	dir, long := t.TempDir(), strings.Repeat("\x01", 4*maxText)
	l := open(t, dir)
	l.Add(Event{Facts: Facts{Kind: Daemon, Op: "long", Target: long, Detail: long, Reason: long, Process: Actor{Exe: long}}})
	must(t, l.Close())
	expect(t, open(t, dir), "long 1")
}

func TestSecretsAreMasked(t *testing.T) {
	l, token := open(t, t.TempDir()), "/tmp/ghp_"+strings.Repeat("a1", 18)
	l.Add(Event{Facts: Facts{Target: token, Detail: token, Process: Actor{Exe: token}}})
	l.Flush()
	if text, err := os.ReadFile(l.End().File); err != nil || strings.Count(string(text), `"/tmp/***"`) != 3 {
		t.Errorf("the log holds %s (%v)", text, err)
	}
}

func TestFollowerSeesEachEventOnce(t *testing.T) {
	l := open(t, t.TempDir())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got, next := "", []string{"a", "b", "c"}
	err := l.Read(ctx, Position{}, Filter{}, func(e *Event, _ []byte) error {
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
