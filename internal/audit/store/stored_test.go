package store

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/test/golden"
)

// Users have logs like testdata/v1, which is never edited to fit the code.
func TestVersionOneIsReadAndContinued(t *testing.T) {
	last := audit.Anchor{Seq: 18, Hash: "59126b3f35288c1421ee2613178e62899178eb1c2a6184033bcc6b9ef89c1840"}
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	golden.Whole(t, dir+"/head", readHead(dir))
	if v := intact(t, dir); v.Records != 18 || v.Last != last || len(v.Notes) > 0 {
		t.Errorf("got %+v", v)
	}

	l := open(t, dir)
	record(l, "later")
	find := func(f audit.Filter) (seqs []uint64) {
		must(t, l.EachEvent(t.Context(), Position{}, f, func(e *audit.Event, line []byte) error {
			golden.WholeText(t, fmt.Sprint("record ", e.Seq), line, e)
			seqs = append(seqs, e.Seq)
			return nil
		}, nil))
		return seqs
	}
	if all := find(everything); len(all) != 19 {
		t.Errorf("read the records %d", all)
	}
	denied := find(audit.Filter{Sandbox: "build", Viewer: audit.ViewUser(1500), Kind: audit.File, Denied: true})
	if !slices.Equal(denied, []uint64{4, 5, 10, 11}) {
		t.Errorf("found the denials %d", denied)
	}
	v, err := l.Verify(t.Context(), []audit.Anchor{last})
	if err != nil || v.Fault != nil || v.Last.Seq != 19 {
		t.Errorf("got %+v, %v", v, err)
	}
}
