package store

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/audit"
)

// crashed leaves the head as a daemon that was not stopped does.
func crashed(t *testing.T, dir, boot string) {
	t.Helper()
	h := readHead(dir)
	h.Reserved, h.Boot = reservation, boot
	text, _ := json.Marshal(h)
	must(t, os.WriteFile(filepath.Join(dir, headName), text, 0o600))
}

func TestKilledDaemonSkipsNoSeq(t *testing.T) {
	dir, _ := written(t, 2)
	crashed(t, dir, bootID())
	must(t, os.WriteFile(filepath.Join(dir, "00000000000000000003.jsonl"), nil, 0o600))
	l := open(t, dir)
	record(l, "c")
	expect(t, l, "target-1 1", "target-2 1", "c 1")
	if l.Seq() != 3 {
		t.Errorf("the last seq is %d", l.Seq())
	}
}

func TestTornEnd(t *testing.T) {
	for _, torn := range []string{
		`{"v":1,"seq":3,"ti`, strings.Repeat("\x00", 3*maxRecord), "\x00\x00junk\"}\n", `{"v":1,"seq":3}`,
	} {
		dir, files := written(t, 2)
		rewrite(t, files[0], func(l []string) []string { return append(l, torn) })
		l := open(t, dir)
		record(l, "c")
		expect(t, l, "target-1 1", "target-2 1", "recover 1", "c 1")
		if l.Seq() != 4 {
			t.Errorf("the last seq is %d", l.Seq())
		}
	}
}

func TestOnlyRecordIsTorn(t *testing.T) {
	dir, files := written(t, 1)
	must(t, os.Truncate(files[0], 9))
	l := open(t, dir)
	expect(t, l, "recover 1", "recover 1")
	if l.Seq() != 3 {
		t.Errorf("the last seq is %d", l.Seq())
	}
}

func TestPowerCutReusesNoSeq(t *testing.T) {
	hole := func(l []string) []string {
		l[1] = strings.Repeat("\x00", len(l[1]))
		return l
	}
	short := func(l []string) []string { return l[:1] }
	for _, change := range []func([]string) []string{hole, short} {
		for file := range 2 {
			dir, files := written(t, 16)
			if len(files) != 2 {
				t.Fatalf("the files are %q", files)
			}
			kept := seqOf([]byte(linesOf(t, files[file])[0]))
			rewrite(t, files[file], change)
			crashed(t, dir, "another boot")
			l := open(t, dir)
			l.Flush()
			var next []*audit.Event
			must(t, l.EachEvent(t.Context(), l.After(kept), everything, func(e *audit.Event, _ []byte) error {
				next = append(next, e)
				return nil
			}, nil))
			givesUp := func(e *audit.Event) bool { return e.Target == span(kept+1, reservation) }
			if next[0].Seq != reservation+1 || !slices.ContainsFunc(next, givesUp) {
				t.Errorf("after record %d comes %+v", kept, next[0])
			}
			aside, _ := filepath.Glob(dir + "/*" + damaged)
			if file == 0 && len(aside) == 0 || len(intact(t, dir).Notes) != 1 {
				t.Errorf("kept %q, and verify says %q", aside, intact(t, dir).Notes)
			}
		}
	}
}

func TestForeignFileIsLeftAlone(t *testing.T) {
	dir, _ := written(t, 1)
	notes := filepath.Join(dir, "notes.jsonl")
	must(t, os.WriteFile(notes, []byte("not a record\n"), 0o600))
	l := open(t, dir)
	record(l, "b")
	if l.Seq() != 2 || len(linesOf(t, notes)) != 1 {
		t.Errorf("the last seq is %d", l.Seq())
	}
}
