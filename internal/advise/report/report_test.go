package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

func add(r *Report, id string, kind audit.Kind, op string, verdict audit.Verdict, target string) {
	r.Add(&audit.Event{Count: 1, Facts: audit.Facts{Sandbox: audit.Sandbox{ID: id}, Kind: kind, Op: op,
		Verdict: verdict, Target: target, Reason: target}})
}

func TestLargeRunFitsAPage(t *testing.T) {
	var r Report
	add(&r, "old", audit.Lifecycle, "start", audit.Info, "/w")
	add(&r, "old", audit.File, "write", audit.Allow, "/w/earlier")
	add(&r, "new", audit.Lifecycle, "start", audit.Info, "/w")
	add(&r, "old", audit.File, "write", audit.Allow, "/w/earlier")
	for i := range 5000 {
		add(&r, "new", audit.File, "write", audit.Allow, fmt.Sprintf("/w/node_modules/p%d/index.js", i))
		add(&r, "new", audit.File, "read", audit.Deny, fmt.Sprint("/secret/", i))
	}
	add(&r, "new", audit.File, "write", audit.Allow, "/w/main.go")
	add(&r, "new", audit.File, "delete", audit.Allow, "/w/main.go")
	page := r.Render(Formats["text"])
	for _, want := range []string{
		"changed ./node_modules/ (5000 files)", "deleted ./main.go", "Refused: 5000.", "and 4985 more", "still running",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("no %q", want)
		}
	}
	if strings.Count(page, "\n") > 40 || strings.Contains(page, "earlier") || t.Failed() {
		t.Error(page)
	}
}

func TestHostileTextStaysText(t *testing.T) {
	var r Report
	add(&r, "a", audit.File, "read", audit.Deny, "``<img>[x](www.y)\n::stop\x1b")
	const want = "- read ``` ``<img>[x](www.y)\\x0a::stop\\x1b ```: " +
		"\\`\\`\\<img\\>\\[x\\]\\(www\\.y\\)\\\\x0a\\:\\:stop\\\\x1b Rule:"
	if page := r.Render(Formats["markdown"]); !strings.Contains(page, want) {
		t.Error(page)
	}
	if page := r.Render(Formats["text"]); strings.Contains(page, "\n::") || strings.Contains(page, "\x1b") {
		t.Error(page)
	}
}

func TestLossIsCountedWhenTheLogWasBehind(t *testing.T) {
	var r Report
	end := time.Now()
	r.Add(&audit.Event{Seq: 5, Time: end,
		Facts: audit.Facts{Sandbox: audit.Sandbox{ID: "a"}, Kind: audit.Lifecycle, Op: "end"}})
	for _, seq := range []uint64{4, 9} {
		r.AddLoss(&audit.Event{Seq: seq, Count: seq, Time: end.Add(time.Second),
			Facts: audit.Facts{Kind: audit.Daemon, Op: "lost"}})
	}
	if page := r.Render(Formats["text"]); !strings.Contains(page, "lost 4 events") {
		t.Error(page)
	}
}
