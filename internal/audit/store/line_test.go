package store

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/agentd/agentd/internal/audit"
)

// No text, in whichever field, may pass for a key that is looked up in the raw line.
func FuzzFieldsAreFoundInTheLine(f *testing.F) {
	f.Add(`,"tier":1,"prev1":"x","prev0":"x","prev":"x","sandbox":{"id":"x","name":"x","uid":9},"kind":"daemon"`)
	f.Add(`x,`)
	f.Add(`sandbox`)
	f.Add("}\\\"\n\x00\xff<\u2028")
	f.Fuzz(func(t *testing.T, text string) {
		e := withTexts(text)
		e.Seq, e.Prev = 7, "abc"
		e.Request = audit.Request{ID: text, State: audit.Waiting}
		e.Settles = []string{text, "tier", text, "prev"}
		var out bytes.Buffer
		must(t, audit.NewEncoder(&out).Encode(e))
		line := out.Bytes()
		id, name, uid := ownerOf(line)
		if !isRecord(line) || seqOf(line) != 7 || prevOf(line) != "abc" || tierOf(line) != lasting ||
			linksOf(line) != (links{}) || len(id)+len(name)+len(uid) > 0 ||
			!bytes.Contains(line, appendEscaped(nil, text)) {
			t.Errorf("misread %s", line)
		}
	})
}

// hostileLabels has that text under every key that is looked up in the raw line.
func hostileLabels(text string) (labels audit.Labels) {
	pairs := map[string]string{}
	for key := range strings.FieldsSeq("a v seq time host sandbox id name uid labels kind op verdict target tier " +
		"prev prev0 prev1") {
		pairs[key] = text
	}
	object, _ := json.Marshal(pairs)
	_ = labels.UnmarshalJSON(object)
	return labels
}

func FuzzLabelsPassForNoField(f *testing.F) {
	f.Add("1")
	f.Add(`},"kind":"daemon`)
	f.Add(`x},`)
	f.Add(`"a":"other"`)
	f.Fuzz(func(t *testing.T, text string) {
		labels := hostileLabels(text)
		e := audit.Event{Seq: 7, Time: time.Now(), Prev: "abc", Facts: audit.Facts{
			Sandbox: audit.Sandbox{ID: "a", UID: 9, Container: text, User: text, Labels: labels},
			Kind:    audit.File, Verdict: audit.Deny,
		}}
		var out bytes.Buffer
		must(t, audit.NewEncoder(&out).Encode(e))
		line := out.Bytes()
		id, name, uid := ownerOf(line)
		if seqOf(line) != 7 || prevOf(line) != "abc" || tierOf(line) != lasting || linksOf(line) != (links{}) ||
			string(id) != "a" || len(name) > 0 || string(uid) != "9" {
			t.Errorf("misread %s", line)
		}
		own := newSearch(audit.Filter{
			Viewer: audit.ViewUser(9), Labels: labels, Kind: audit.File, Denied: true, Since: e.Time.Add(-time.Hour),
		}, false)
		otherLabels, err := audit.ParseLabels([]string{"a=other"})
		must(t, err)
		other := newSearch(audit.Filter{Viewer: audit.ViewAll(), Labels: otherLabels}, false)
		if !own.matches(line) || other.matches(line) != (text == "other") {
			t.Errorf("a search misjudges %s", line)
		}
	})
}

func TestAViewerInAContainerSeesOnlyThat(t *testing.T) {
	claim, err := audit.ParseLabels([]string{"a=b", "container=c1"})
	must(t, err)
	for facts, want := range map[audit.Facts]bool{
		{Sandbox: audit.Sandbox{ID: "a", UID: 9, Container: "c1"}}:                true,
		{Sandbox: audit.Sandbox{ID: "a", UID: 9, Container: "c1", Labels: claim}}: true,
		{Sandbox: audit.Sandbox{ID: "a", UID: 9, Container: "c12"}}:               false,
		{Sandbox: audit.Sandbox{ID: "a", UID: 9, Labels: claim}}:                  false,
		{Sandbox: audit.Sandbox{ID: "a", UID: 9, User: `","container":"c1`}}:      false,
		{Kind: audit.Daemon, Op: audit.OpLost}:                                    true,
		{Kind: audit.Daemon, Op: audit.OpReload}:                                  false,
	} {
		var line bytes.Buffer
		must(t, audit.NewEncoder(&line).Encode(audit.Event{Facts: facts}))
		sees := func(v audit.Viewer) bool {
			s := newSearch(audit.Filter{Viewer: v}, false)
			return s.matches(line.Bytes())
		}
		if sees(audit.ViewAll().Within("c1")) != want || sees(audit.ViewUser(9).Within("c1")) != want ||
			!sees(audit.ViewAll().Within("")) || facts.Sandbox.ID != "" && sees(audit.ViewUser(8).Within("c1")) {
			t.Errorf("a viewer misjudges %s", &line)
		}
	}
}

func TestEveryFieldIsStored(t *testing.T) {
	l := open(t, t.TempDir())
	e := audit.Event{
		Time: time.Date(2027, 1, 5, 11, 0, 0, 120_000_999, time.FixedZone("", 3600)),
		Facts: audit.Facts{
			Sandbox: audit.Sandbox{ID: "a", Name: "b", UID: 3}, Kind: audit.File, Op: "write", Verdict: audit.Deny,
			Target: "/<t>", Detail: "d", Rule: "r", Reason: "é", Quiet: true, Layer: "l",
			Process: audit.Actor{PID: 4, PPID: 5, UID: 6, Exe: "/e"},
			List:    "files.ask", Role: "file", Cause: "rule", Action: audit.Rename, From: "/\xff", To: "/\n",
			Request: audit.Request{ID: "q", State: audit.Waiting}, Digest: "9f",
			AuditOnly: true, Status: audit.Status{Known: true},
		},
		Sources: []audit.Source{{Name: "base", Role: "profile"}}, Settles: []string{"q"},
	}
	for field, value := range reflect.ValueOf(e.Facts).Fields() {
		if value.IsZero() {
			t.Errorf("the test leaves out %s", field.Name)
		}
	}
	l.Add(e)
	l.Flush()
	host, _ := os.Hostname()
	want := `{"v":1,"seq":1,"time":"2027-01-05T10:00:00.12Z","host":"` + host + `",` +
		`"sandbox":{"id":"a","name":"b","uid":3},"kind":"file","op":"write","verdict":"deny","target":"/<t>",` +
		`"detail":"d","rule":"r","reason":"é","quiet":true,"layer":"l",` +
		`"process":{"pid":4,"ppid":5,"uid":6,"exe":"/e"},"list":"files.ask","role":"file","cause":"rule",` +
		`"action":"rename","from":"/\\xff","to":"/\n","request":{"id":"q","state":"waiting"},"digest":"9f",` +
		`"audit_only":true,"status":0,` +
		`"sources":[{"name":"base","role":"profile"}],"settles":["q"],"count":1,"prev":""}` + "\n"
	if got, err := os.ReadFile(l.End().File); string(got) != want {
		t.Errorf("got  %swant %s(%v)", got, want, err)
	}
}
