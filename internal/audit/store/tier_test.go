package store

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/agentd/agentd/internal/audit"
)

var (
	medium          = Retention{Size: 256 << 10}
	victim, flooder = audit.Sandbox{ID: "victim", UID: 1}, audit.Sandbox{ID: "flooder", UID: 1}
)

func start() audit.Event {
	return audit.Event{Facts: audit.Facts{Kind: audit.Lifecycle, Op: "start", Verdict: audit.Info}}
}

// flood adds n distinct events of about 1 KB, which compress badly.
func flood(l *Log, owner audit.Sandbox, v audit.Verdict, n int) {
	for range n {
		target := ""
		for range 40 {
			target += fmt.Sprintf("/%x", rand.Uint64())
		}
		l.Add(audit.Event{Facts: audit.Facts{Sandbox: owner, Kind: audit.File, Verdict: v, Target: target}})
	}
	l.Flush()
}

func filesOf(t *testing.T, dir string) []segment {
	t.Helper()
	segments, _, err := listSegments(dir)
	must(t, err)
	return segments
}

func sizeOf(t *testing.T, dir string) (total int64) {
	t.Helper()
	for _, g := range filesOf(t, dir) {
		total += g.size
	}
	return total
}

func targetsOf(t *testing.T, l *Log, from Position, f audit.Filter) (targets []string) {
	t.Helper()
	f.Viewer = audit.ViewAll()
	must(t, l.EachEvent(t.Context(), from, f, func(e *audit.Event, _ []byte) error {
		targets = append(targets, e.Target)
		return nil
	}, nil))
	return targets
}

// flooded returns a log with five denials of the victim's, each followed by a flood of the log's whole size.
func flooded(t *testing.T, v audit.Verdict) *Log {
	t.Helper()
	l := open(t, t.TempDir())
	l.Retain(medium)
	l.Add(by(victim, start()))
	for _, target := range numbered(5) {
		l.Add(by(victim, denial(target)))
		l.Add(by(flooder, denial(target)))
		flood(l, flooder, v, 300)
	}
	return l
}

func TestDenialsOutlastFloods(t *testing.T) {
	for _, v := range []audit.Verdict{audit.Allow, audit.Deny} {
		t.Run(string(v), func(t *testing.T) {
			t.Parallel()
			l := flooded(t, v)
			got := targetsOf(t, l, Position{}, audit.Filter{Sandbox: victim.ID, Denied: true})
			if !slices.Equal(got, numbered(5)) {
				t.Errorf("the victim's denials are %q", got)
			}
			own := targetsOf(t, l, Position{}, audit.Filter{Sandbox: flooder.ID, Grep: "target-"})
			if v == audit.Allow && len(own) != 5 || !slices.Contains(own, "target-1") {
				t.Errorf("the flooder's own denials are %q", own)
			}
			if size, files := sizeOf(t, l.dir), len(filesOf(t, l.dir)); size > medium.Size || files > 20 {
				t.Errorf("%d bytes are kept, in %d files", size, files)
			}
			intact(t, l.dir)
		})
	}
}

func TestAllowedWorkRemovesNoSurplusDenial(t *testing.T) {
	t.Parallel()
	l := open(t, t.TempDir())
	l.Retain(medium)
	flood(l, victim, audit.Deny, 200) // far beyond its share
	var run audit.Run
	victims := audit.Filter{Viewer: audit.ViewAll(), Sandbox: victim.ID}
	must(t, l.EachEvent(t.Context(), Position{}, victims, func(e *audit.Event, _ []byte) error {
		run.Follow(e, func() {})
		return nil
	}, nil))
	flood(l, flooder, audit.Allow, 2000)
	if got := targetsOf(t, l, Position{}, audit.Filter{Denied: true}); len(got) != 200 {
		t.Errorf("%d denials are left", len(got))
	}
	must(t, l.EachEvent(t.Context(), Position{}, run.Losses(), func(e *audit.Event, _ []byte) error {
		run.AddLoss(e)
		return nil
	}, nil))
	if !run.AllowedExpired || run.SurplusExpired {
		t.Errorf("the run is %+v", run)
	}
}

func TestOneUsersSandboxesShareTheLastingTier(t *testing.T) {
	t.Parallel()
	const size = 16 << 20
	books := ledger{}
	spend := func(owner audit.Sandbox) (bytes int) {
		e := by(owner, denial(""))
		for ; books.tierFor(&e, size) == lasting; bytes += 1024 {
			books.charge(&e, 1024)
		}
		return bytes
	}
	total := 0
	for _, id := range numbered(100) {
		total += spend(audit.Sandbox{ID: id, UID: 1})
	}
	if total > size/userParts+100*leastShare {
		t.Errorf("one user has %d bytes", total)
	}
	own, other := spend(audit.Sandbox{ID: "a", UID: 1}), spend(audit.Sandbox{ID: "b", UID: 2})
	if own != leastShare || other != size/sandboxParts {
		t.Errorf("the user's next sandbox gets %d bytes, and another user's %d", own, other)
	}
	books.renew(0)
	if again := spend(audit.Sandbox{ID: "a", UID: 1}); again != size/sandboxParts {
		t.Errorf("once its records have expired, a sandbox gets %d bytes", again)
	}
}

// repack changes the lines of the packed file that holds some text, in a copy of the log, and returns the copy.
func repack(t *testing.T, from, text string, change func(lines []string, i int) []string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(from)))
	for _, g := range filesOf(t, dir) {
		var lines []string
		must(t, g.eachLine(reopened(g.name), 0, func(line []byte, _ int64) error {
			lines = append(lines, string(line)+"\n")
			return nil
		}))
		i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, text) })
		if i >= 0 && g.packed {
			must(t, os.WriteFile(g.name, zstd.EncodeTo(nil, []byte(strings.Join(change(lines, i), ""))), 0o600))
			return dir
		}
	}
	t.Fatalf("no packed file holds %s", text)
	return ""
}

func TestTamperingWithKeptRecordsIsFound(t *testing.T) {
	t.Parallel()
	l := flooded(t, audit.Allow)
	flood(l, victim, audit.Deny, 20)
	flood(l, flooder, audit.Allow, 300)
	must(t, l.Close())
	for name, change := range map[string]func([]string, int) []string{
		"edited": func(l []string, i int) []string {
			l[i] = strings.Replace(l[i], "deny", "info", 1)
			return l
		},
		"removed":  func(l []string, i int) []string { return slices.Delete(l, i, i+1) },
		"repeated": func(l []string, i int) []string { return slices.Insert(l, i, l[i]) },
		"garbled": func(l []string, i int) []string {
			l[i] = "junk\n"
			return l
		},
		"forged": func(l []string, i int) []string {
			forged := fmt.Sprintf(`{"v":1,"seq":%d,"verdict":"deny","tier":2,"prev":"%s"}`+"\n",
				seqOf([]byte(l[i]))+1, audit.Digest([]byte(strings.TrimSpace(l[i]))))
			return slices.Insert(l, i+1, forged)
		},
	} {
		for _, text := range []string{`"victim","uid":1},"kind":"file"`, `"target-3"`, `"tier":1,`} {
			v, err := Verify(t.Context(), repack(t, l.dir, text, change), nil)
			if err != nil || v.Fault == nil {
				t.Errorf("%s at %s: got %+v, %v", name, text, v, err)
			}
		}
	}
	intact(t, repack(t, l.dir, `"target-3"`, func(l []string, _ int) []string { return l }))

	for _, g := range filesOf(t, l.dir) {
		if g.keeps == allowed {
			break
		}
		whole, err := os.ReadFile(g.name)
		must(t, err)
		for _, cut := range []int{0, len(whole) - 10} {
			must(t, os.WriteFile(g.name, whole[:cut], 0o600))
			if v, err := Verify(t.Context(), l.dir, nil); err != nil || v.Fault == nil {
				t.Errorf("with %d bytes of %s: got %+v, %v", cut, g.name, v, err)
			}
		}
		must(t, os.WriteFile(g.name, whole, 0o600))
	}
}

func TestTierIsRemovedOnlyByRetention(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	l := open(t, dir)
	record(l, "a")
	flood(l, flooder, audit.Allow, 2)
	record(l, "b")
	must(t, l.Close())
	rewrite(t, filesOf(t, dir)[0].name, func(l []string) []string { return slices.Delete(l, 1, 3) })
	faulty(t, dir, 2, "not by retention")
}

func TestAnchorsOutlastFloods(t *testing.T) {
	t.Parallel()
	l := flooded(t, audit.Allow)
	before := intact(t, l.dir)
	flood(l, flooder, audit.Allow, 600)
	if v, err := l.Verify(t.Context(), []audit.Anchor{before.Lasting}); err != nil || v.Fault != nil {
		t.Errorf("got %v, %v", v.Fault, err)
	}
	_, err := l.Verify(t.Context(), []audit.Anchor{before.Last})
	if err == nil || !strings.Contains(err.Error(), "proves nothing") {
		t.Errorf("the anchor of a removed record gave %v", err)
	}
	other := flooded(t, audit.Allow)
	if v, err := other.Verify(t.Context(), []audit.Anchor{before.Lasting}); err == nil && v.Fault == nil {
		t.Error("another log passes through the anchor")
	}
}

func TestReadersGoOnInPackedFiles(t *testing.T) {
	t.Parallel()
	l := open(t, t.TempDir())
	l.Retain(Retention{Size: 2 << 20})
	l.Add(by(victim, denial("before")))
	l.Flush()
	stored := Position{File: l.End().File, Offset: l.End().Offset}
	for _, target := range numbered(5) {
		l.Add(by(victim, denial(target)))
		flood(l, flooder, audit.Allow, 100)
	}
	var got []string
	denials := audit.Filter{Viewer: audit.ViewAll(), Denied: true}
	must(t, l.EachEvent(t.Context(), stored, denials, func(e *audit.Event, _ []byte) error {
		got = append(got, e.Target)
		if len(got) == 1 { // the file is replaced under the reader
			flood(l, flooder, audit.Allow, 3000)
		}
		return nil
	}, nil))
	if !slices.Equal(got, numbered(5)) {
		t.Errorf("a slow reader got %q", got)
	}
	if got := targetsOf(t, l, stored, audit.Filter{Grep: "target-"}); !slices.Equal(got, numbered(5)) {
		t.Errorf("from a stored position come %q", got)
	}
	if got := targetsOf(t, l, l.After(50), audit.Filter{Denied: true}); !slices.Equal(got, numbered(5)[1:]) {
		t.Errorf("after a removed record come %q", got)
	}
}

func TestClosedFilesArePackedWhenQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, t.TempDir())
		l.Retain(Retention{Size: 2 << 20})
		for _, target := range numbered(4000) {
			l.Add(audit.Event{Facts: audit.Facts{
				Sandbox: flooder, Kind: audit.File, Op: "write", Verdict: audit.Allow,
				Target: "/home/dev/project/" + target, Rule: "default:files.write[.]", Layer: "broker",
				Process: audit.Actor{PID: 4242, PPID: 4240, UID: 1000, Exe: "/usr/bin/node"},
			}})
		}
		l.Flush()
		plain, want := sizeOf(t, l.dir), targetsOf(t, l, Position{}, audit.Filter{})
		time.Sleep(time.Minute)
		files := filesOf(t, l.dir)
		active := files[len(files)-1].size
		if packed := sizeOf(t, l.dir) - active; packed > (plain-active)/6 {
			t.Errorf("%d bytes have become %d", plain-active, packed)
		}
		if !slices.Equal(targetsOf(t, l, Position{}, audit.Filter{}), want) || intact(t, l.dir).Records != 4000 {
			t.Error("the records have changed")
		}
	})
}

func TestVersionOneOutlastsAFlood(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	last := intact(t, dir).Last
	l := open(t, dir)
	l.Retain(medium)
	flood(l, flooder, audit.Allow, 600)
	if v, err := l.Verify(t.Context(), []audit.Anchor{last}); err != nil || v.Fault != nil || v.First != 1 {
		t.Errorf("got %+v, %v", v, err)
	}
	got := targetsOf(t, l, Position{}, audit.Filter{Sandbox: "build", Kind: audit.File, Denied: true})
	if len(got) != 4 {
		t.Errorf("found the denials %q", got)
	}
}

// The store publishes after each write, and between a packed file's rename and the removal of its sources. A
// copy of the folder at each of these moments is what a crash would leave.
func TestCrashAtAnyStepOfRetention(t *testing.T) {
	t.Parallel()
	dir, copies := t.TempDir(), t.TempDir()
	random := rand.New(rand.NewPCG(1, 2))
	var drafts, twins int
	crash := func([]segment, audit.Anchor) {
		_, superseded, err := listSegments(dir)
		must(t, err)
		_, noDraft := os.Stat(filepath.Join(dir, packingName))
		if noDraft != nil && len(superseded) == 0 {
			return
		}
		if noDraft == nil {
			drafts++
		}
		twins += len(superseded)
		left := filepath.Join(copies, "left")
		must(t, os.CopyFS(left, os.DirFS(dir)))
		defer func() { must(t, os.RemoveAll(left)) }()
		before := intact(t, left)
		next := &store{dir: left, publish: func([]segment, audit.Anchor) {}, ledger: ledger{}}
		must(t, next.resume())
		next.reserved = reservation // which saves two syncs
		e := denial("next")
		_, err = next.append([]*audit.Event{&e})
		must(t, err)
		next.file.Close()
		next.head.Close()
		after := intact(t, left)
		if after.Records != before.Records+1 || linksOf(lastLine(t, left)) != wantLinks(t, left) {
			t.Fatalf("%+v became %+v", before, after)
		}
		if _, superseded, _ := listSegments(left); len(superseded) > 0 {
			t.Fatalf("%q are left", superseded)
		}
	}
	s := &store{dir: dir, publish: crash, ledger: ledger{}, retention: Retention{Size: 40 << 10}}
	defer func() { must(t, s.close()) }()
	for i := range 130 {
		e := by(flooder, denial(""))
		switch random.IntN(3) {
		case 0:
			e.Verdict = audit.Allow
		case 1:
			e = by(audit.Sandbox{ID: fmt.Sprint(i), UID: uint32(i)}, denial(""))
		}
		for range 1 + random.IntN(3) {
			for e.Target = ""; len(e.Target) < 600; {
				e.Target += fmt.Sprintf("/%x", random.Uint64())
			}
			_, err := s.append([]*audit.Event{&e})
			must(t, err)
		}
		must(t, s.maintain())
		intact(t, dir)
	}
	if v := intact(t, dir); drafts == 0 || twins == 0 || len(v.Notes) != 3 {
		t.Errorf("%d drafts and %d superseded files were seen, and the notes are %q", drafts, twins, v.Notes)
	}
}

func lastLine(t *testing.T, dir string) []byte {
	files := filesOf(t, dir)
	lines := linesOf(t, files[len(files)-1].name)
	return []byte(lines[len(lines)-1])
}

// wantLinks works out the links of a log's last record from the records before it.
func wantLinks(t *testing.T, dir string) (want links) {
	var latest, before [allowed + 1]string
	for _, g := range filesOf(t, dir) {
		must(t, g.eachLine(reopened(g.name), 0, func(line []byte, _ int64) error {
			before = latest
			for tier := tierOf(line); tier <= allowed; tier++ {
				latest[tier] = audit.Digest(line)
			}
			return nil
		}))
	}
	if before[surplus] != before[allowed] {
		want.prev1 = before[surplus]
	}
	if before[lasting] != before[surplus] {
		want.prev0 = before[lasting]
	}
	return want
}
