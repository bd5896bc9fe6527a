package store

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// The starts of sandboxes are all lasting, so here the oldest files go whole.
func TestRetentionBySize(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	l.Retain(small)
	for _, id := range numbered(400) {
		l.Add(by(audit.Sandbox{ID: id}, start()))
	}
	must(t, l.Close())
	v := intact(t, dir)
	if total := sizeOf(t, dir); total > small.Size || total < small.Size/2 || v.First == 1 || len(v.Notes) != 1 {
		t.Errorf("%d bytes are kept: %+v", total, v)
	}
	l = open(t, dir)
	for after, want := range map[uint64]uint64{
		0: v.First, v.First - 1: v.First, v.First + 12: v.First + 13, l.Seq(): 0,
	} {
		if at := l.After(after); firstAt(t, l, at) != want {
			t.Errorf("after %d comes %d, want %d", after, firstAt(t, l, at), want)
		}
	}
	must(t, os.Remove(filesOf(t, dir)[0].name))
	faulty(t, dir, v.First, "not by retention")
}

func firstAt(t *testing.T, l *Log, at Position) (seq uint64) {
	must(t, l.EachEvent(t.Context(), at, everything, func(e *audit.Event, _ []byte) error {
		if seq == 0 {
			seq = e.Seq
		}
		return nil
	}, nil))
	return seq
}

func TestQuietLogAgesOut(t *testing.T) {
	dir, files := written(t, 3)
	must(t, os.Chtimes(files[0], time.Time{}, time.Now().Add(200*time.Millisecond-time.Hour)))
	l := open(t, dir)
	l.Retain(Retention{Age: time.Hour})
	for deadline := time.Now().Add(time.Minute); firstAt(t, l, Position{}) < 4; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("nothing has expired")
		}
	}
	expect(t, l, "expire 1")
	if !strings.Contains(linesOf(t, l.End().File)[0], `"target":"1-3"`) {
		t.Errorf("the log holds %q", linesOf(t, l.End().File))
	}
}
