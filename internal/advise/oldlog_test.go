package advise_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/agentd/agentd/internal/advise/explain"
	"github.com/agentd/agentd/internal/advise/learn"
	"github.com/agentd/agentd/internal/advise/report"
	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/policy"
)

// home takes the place of the log's home folder, which may exist on this host. learn looks at the disk.
const home = "/nowhere/dev"

func read(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// decode returns the events of a log's sandbox.
func decode(t *testing.T, log []byte) (events []*audit.Event) {
	t.Helper()
	for line := range bytes.Lines(bytes.ReplaceAll(log, []byte("/home/dev"), []byte(home))) {
		e, err := audit.Unmarshal(line)
		if err != nil {
			t.Fatal(err)
		}
		if e.Sandbox.ID != "" {
			events = append(events, e)
		}
	}
	return events
}

func oldEvents(t *testing.T) []*audit.Event {
	t.Helper()
	return decode(t, read(t, "../audit/testdata/c3ee437.jsonl"))
}

// explained returns what a hook would be told after each event, and all that is known after each decision.
func explained(events []*audit.Event) string {
	site := explain.Site{Home: home, Workspace: home + "/app", Fixed: func() *policy.Policy { return nil }}
	var ledger explain.Ledger
	var text strings.Builder
	for _, e := range events {
		ledger.Add(e)
		switch {
		case e.Op == audit.OpReject, e.Op == audit.OpReload:
			text.WriteString(explain.Text(ledger.All().Explain("id", site), "up to this "+e.Op))
		case !ledger.Fresh(false).Empty():
			text.WriteString(explain.Text(ledger.Fresh(false).Explain("id", site), fmt.Sprint("in record ", e.Seq)))
			ledger.Add(&audit.Event{Facts: audit.Facts{Kind: audit.Lifecycle, Op: audit.OpHook}})
		}
	}
	return text.String()
}

func learned(t *testing.T, events []*audit.Event) string {
	t.Helper()
	var record learn.Record
	for _, e := range events {
		record.Add(e)
	}
	text, _, err := record.Policy(policy.Site{Home: home, AccountHome: home, UID: 1000}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func reported(events []*audit.Event) string {
	var r report.Report
	for _, e := range events {
		r.Add(e)
	}
	return r.Render(report.Formats["text"])
}

// newLines are all that explain says of the old log and the old code did not: its quiet denial, and to a hook the
// answers to two requests.
var newLines = strings.NewReplacer(
	"Refused quietly, since programs usually do without:\n"+
		`- signal "28059 (agentctl)": The process is outside the sandbox. [agentd:processes]`+"\n", "",
	"From the agentd sandbox id:\nNote: write /nowhere/dev/app/deploy/three was refused. A person has allowed it "+
		"since, which settles request j6fhl232. A retry works, for as long as they have allowed it.\n", "",
	"From the agentd sandbox id:\nNote: lookup ask.test was refused. The rules have changed since, and request "+
		"2vvqr5nd no longer waits. A retry is judged by the new rules.\n", "",
)

// newParts are all that report says of it and the old code did not: the user, and the tree of commands.
var newParts = regexp.MustCompile(`- User: uid 1500 on ci-7\n|\nTree of commands\n( *- .*\n)+`)

// The code of commit c3ee437 wrote both the log and these texts. They are never edited to fit the code.
func TestAnOlderLogGivesTheSameTexts(t *testing.T) {
	var withFields bytes.Buffer
	for _, e := range oldEvents(t) {
		if err := json.NewEncoder(&withFields).Encode(e); err != nil {
			t.Fatal(err)
		}
	}
	for log, events := range map[string][]*audit.Event{"old": oldEvents(t), "typed": decode(t, withFields.Bytes())} {
		for command, got := range map[string]string{
			"explain": newLines.Replace(explained(events)), "learn": learned(t, events),
			"report": newParts.ReplaceAllString(reported(events), ""),
		} {
			if want := string(read(t, "testdata/c3ee437."+command+".txt")); got != want {
				t.Errorf("%s of the %s log gives:\n%s\nwant:\n%s", command, log, got, want)
			}
		}
	}
}

func TestNoAdviceDependsOnWords(t *testing.T) {
	// These are the lines that hold advice or an entry. The others repeat an event's words.
	advice := regexp.MustCompile(`(?m)^  (A |No |The |agentd ).*|^    (# )?- .*`)
	decisions := func(events []*audit.Event) string {
		return strings.Join(advice.FindAllString(explained(events)+learned(t, events), -1), "\n")
	}
	reworded := oldEvents(t)
	for _, e := range reworded {
		e.Rule = fmt.Sprintf("baseline:files.ask[%x]", len(e.Rule))
		e.Reason = "Moving this folder would carry off a path that this rule restricts."
		if !e.Address().IsValid() {
			e.Detail = "rename to /nowhere/else"
		}
	}
	if got, want := decisions(reworded), decisions(oldEvents(t)); got != want || want == "" {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
