package store

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// small makes files of about ten records.
var small = Retention{Size: minSize}

func numbered(n int) (targets []string) {
	for i := range n {
		targets = append(targets, fmt.Sprint("target-", i+1))
	}
	return targets
}

// written returns the folder and the files of a closed log of n records.
func written(t *testing.T, n int) (dir string, files []string) {
	t.Helper()
	dir = t.TempDir()
	l := open(t, dir)
	l.Retain(small)
	record(l, numbered(n)...)
	must(t, l.Close())
	files, _ = filepath.Glob(dir + "/*" + extension)
	return dir, files
}

func linesOf(t *testing.T, file string) []string {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	return slices.Collect(strings.Lines(string(text)))
}

func rewrite(t *testing.T, file string, change func([]string) []string) {
	t.Helper()
	must(t, os.WriteFile(file, []byte(strings.Join(change(linesOf(t, file)), "")), 0o600))
}

func replacing(old, with string) func([]string) []string {
	return func(lines []string) []string {
		return []string{strings.Replace(strings.Join(lines, ""), old, with, 1)}
	}
}

func faulty(t *testing.T, dir string, seq uint64, problem string, anchors ...audit.Anchor) {
	t.Helper()
	v, err := Verify(t.Context(), dir, anchors)
	must(t, err)
	if v.Fault == nil || v.Fault.Seq != seq || !strings.Contains(v.Fault.Problem, problem) {
		t.Errorf("got %v, want that record %d %s", v.Fault, seq, problem)
	}
}

func TestVerifyNamesTheFirstBadRecord(t *testing.T) {
	for name, c := range map[string]struct {
		change  func([]string) []string
		seq     uint64
		problem string
	}{
		"edited":     {replacing("target-3", "target-x"), 3, "was changed"},
		"renumbered": {replacing(`"seq":3,`, `"seq":9,`), 3, "was changed"},
		"garbled":    {replacing(`target-3"`, "\x00"), 3, "is damaged"},
		"overlong":   {replacing("target-3", strings.Repeat("x", maxRecord)), 3, "is damaged"},
		"removed":    {func(l []string) []string { return slices.Delete(l, 2, 3) }, 3, "was removed"},
		"beheaded":   {func(l []string) []string { return l[1:] }, 1, "not by retention"},
		"repeated":   {func(l []string) []string { return slices.Insert(l, 2, l[2]) }, 3, "is repeated"},
		"swapped": {func(l []string) []string {
			l[2], l[3] = l[3], l[2]
			return l
		}, 3, "moved"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, files := written(t, 30)
			intact(t, dir)
			rewrite(t, files[0], c.change)
			faulty(t, dir, c.seq, c.problem)
		})
	}
}

func TestVerifyMissesNoFile(t *testing.T) {
	dir, files := written(t, 30)
	if len(files) < 3 {
		t.Fatalf("the files are %q", files)
	}
	for _, file := range files {
		first := seqOf([]byte(linesOf(t, file)[0]))
		must(t, os.Rename(file, file+".away"))
		faulty(t, dir, first, "removed")
		must(t, os.Rename(file+".away", file))
	}
}

func TestRestartDoesNotHealTheEnd(t *testing.T) {
	for problem, change := range map[string]func([]string) []string{
		"was changed": replacing("target-3", "target-x"),
		"removed":     func(l []string) []string { return l[:2] },
	} {
		dir, files := written(t, 3)
		rewrite(t, files[0], change)
		faulty(t, dir, 3, problem)
		must(t, open(t, dir).Close())
		faulty(t, dir, 3, problem)
	}
}

func TestAnchors(t *testing.T) {
	dir, files := written(t, 30)
	shipped := intact(t, dir).Last
	rewritten, _ := written(t, 30)
	faulty(t, rewritten, 30, "anchor", shipped)
	shortened, _ := written(t, 20)
	faulty(t, shortened, 21, "anchor", shipped)

	archived := linesOf(t, files[0])
	last := strings.TrimSpace(archived[len(archived)-1])
	joint := audit.Anchor{Seq: uint64(len(archived)), Hash: audit.Digest([]byte(last))}
	must(t, os.Remove(files[0]))
	if v, err := Verify(t.Context(), dir, []audit.Anchor{joint, shipped}); err != nil || v.Fault != nil {
		t.Errorf("got %v, %v", v.Fault, err)
	}
	if got, err := audit.ParseAnchor(shipped.String()); got != shipped || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

// Each input replaces a part of a log. If that still verifies against its anchor, its records are as they
// were; and whatever it holds, a daemon can continue it.
func FuzzDamage(f *testing.F) {
	f.Add(uint16(0), uint16(0), "")
	f.Add(uint16(300), uint16(3), "\x00\n")
	f.Add(uint16(0), uint16(0), `{"v":1,"seq":9,"kind":"daemon","op":"recover","target":"1-8","prev":""}`+"\n")
	var lines []string
	var last audit.Anchor
	for _, target := range numbered(4) {
		e := denial(target)
		e.V, e.Seq = format, last.Seq+1
		e.Count, e.Time = 1, time.Unix(18e8, 0)
		e.Prev = last.Hash
		line, _ := json.Marshal(e)
		lines, last = append(lines, string(line)), audit.Anchor{Seq: e.Seq, Hash: audit.Digest(line)}
	}
	whole := strings.Join(lines, "\n")
	f.Fuzz(func(t *testing.T, at, length uint16, with string) {
		dir, start := t.TempDir(), min(int(at), len(whole))
		text := whole[:start] + with + (whole + "\n")[min(start+int(length), len(whole)+1):]
		must(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%020d%s", 1, extension)), []byte(text), 0o600))
		v, err := Verify(t.Context(), dir, []audit.Anchor{last})
		holds := err == nil && v.Fault == nil
		if holds && !strings.HasPrefix(text, whole) || !holds && text == whole+"\n" {
			t.Errorf("got %+v, %v for:\n%s", v, err, text)
		}
		l, next := open(t, dir), denial("next")
		next.Sandbox = audit.Sandbox{ID: "a1", UID: 1}
		l.Add(next)
		l.Flush()
		found := false
		filter := audit.Filter{Denied: true, Grep: "next", Viewer: audit.ViewUser(1)}
		must(t, l.EachEvent(t.Context(), Position{}, filter, func(*audit.Event, []byte) error {
			found = true
			return nil
		}, nil))
		if !found {
			t.Errorf("the log was not continued after:\n%s", text)
		}
	})
}
