package shipped

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/agentd/agentd/internal/audit"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// line is a record whose target is its own second of the minute.
func line(host string, seq, second int, sandbox, kind, verdict string) string {
	return fmt.Sprintf(`{"v":1,"seq":%d,"time":"2027-01-05T10:00:%02dZ","host":%q,"sandbox":{%s},"kind":%q,`+
		`"op":"x","verdict":%q,"target":"t%[2]d","count":1,"prev":""}`+"\n", seq, second, host, sandbox, kind, verdict)
}

var (
	one   = line("a", 1, 1, `"id":"k1","name":"build","labels":{"job":"41"}`, "net", "allow")
	two   = line("a", 2, 2, `"id":"k2","name":"k1","labels":{"job":"42","é":"é"}`, "file", "deny")
	three = line("a", 1, 3, `"id":"k3","name":"build","labels":{"job":"4"}`, "net", "would_deny")
)

func folderOf(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

// find returns the targets that a search finds, and what was said against the files.
func find(t *testing.T, name string, filter audit.Filter) (targets string, fault error) {
	t.Helper()
	l, err := Open([]string{name})
	if err != nil {
		return "", err
	}
	defer l.Close()
	must(t, l.Search(filter, func(e *audit.Event, record []byte) error {
		if !strings.Contains(one+two+three, string(record)+"\n") {
			t.Errorf("the record has become %q", record)
		}
		targets += e.Target
		return nil
	}))
	return targets, l.Damage()
}

func batchOf(service string, records ...string) string {
	for i, r := range records {
		records[i] = fmt.Sprintf(`{"body":{"stringValue":%q}}`, r)
	}
	return fmt.Sprintf(`{"resourceLogs":[{`+
		`"resource":{"attributes":[{"key":"service.name","value":{"stringValue":%q}}]},`+
		`"scopeLogs":[{"logRecords":[%s]}]}]}`+"\n", service, strings.Join(records, ","))
}

func gzipped(t *testing.T, content string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(content))
	must(t, err)
	must(t, w.Close())
	return packed.String()
}

func TestEveryFormOfAFileGivesTheSame(t *testing.T) {
	all := one + two + three
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(all)
	must(t, err)
	packer, err := zstd.NewWriter(nil)
	must(t, err)
	for form, files := range map[string]map[string]string{
		"plain":     {"a.jsonl": all, "head": "{}", "b.jsonl": ""},
		"Windows":   {"a.jsonl": "\ufeff" + strings.ReplaceAll(all, "\n", "\r\n")},
		"UTF-16":    {"a.jsonl": wide},
		"spaced":    {"a.jsonl": " " + one + "\n\n" + two + strings.TrimSpace(three)},
		"repeated":  {"a.jsonl": one + two + one + two + three, "b.log": two},
		"zstd":      {"a.jsonl.zst": string(packer.EncodeAll([]byte(all), nil))},
		"rotated":   {"a.jsonl": three, "a.jsonl.1": two, "a.jsonl.2.gz": gzipped(t, one)},
		"Collector": {"a.json": batchOf("agentd", one, two) + batchOf("web", "hello") + batchOf("agentd", three)},
	} {
		if got, err := find(t, folderOf(t, files), audit.Filter{}); got != "t1t2t3" || err != nil {
			t.Errorf("%s: got %q, %v", form, got, err)
		}
	}
}

func TestFilters(t *testing.T) {
	dir := folderOf(t, map[string]string{"a.jsonl": one + two + three})
	labels, err := audit.ParseLabels([]string{"job=4"})
	must(t, err)
	for filter, want := range map[audit.Filter]string{
		{Sandbox: "build"}: "t1t3", {Sandbox: "k1"}: "t1", {Sandbox: "none"}: "", {Labels: labels}: "t3",
		{Denied: true}: "t2t3", {Kind: audit.Net}: "t1t3", {Grep: "t2"}: "t2", {Grep: "build"}: "",
		{Since: time.Date(2027, 1, 5, 10, 0, 2, 0, time.UTC), Kind: audit.Net}: "t3",
	} {
		if got, err := find(t, dir, filter); got != want || err != nil {
			t.Errorf("%+v: got %q, %v; want %q", filter, got, err, want)
		}
	}
}

func TestWhatCannotBeReadIsSaid(t *testing.T) {
	cut := gzipped(t, one+two)
	for _, c := range []struct{ content, found, said string }{
		{one + two[:50] + "\n{}\n" + three, "t1t3", "a.log:2: the line is not one of agentd's records"},
		{one + "null\n[]\n", "t1", "(2 lines were left out)"},
		{"Jan  5 10:00:01 a agentd: " + one, "", "no syslog header"},
		{`{"category_uid":0,"class_uid":0,"time":1}`, "", "ship with format: json"},
		{batchOf("agentd", `{"class_uid":0}`, one), "t1", "ship with format: json"},
		{strings.Replace(one, "05T10", "05 10", 1), "", `not as agentd writes it: parsing time "2027-01-05 10`},
		{strings.Replace(one, `"v":1`, `"v":2`, 1), "", "upgrade"},
		{one + strings.ReplaceAll(two, "é", "\xe9"), "t1", "a.log:2: the line is not UTF-8"},
		{cut[:len(cut)-4], "t1t2", "the rest of the file cannot be read"},
		{"\n", "", "there is no record"},
	} {
		got, err := find(t, folderOf(t, map[string]string{"a.log": c.content}), audit.Filter{})
		if got != c.found || err == nil || !strings.Contains(err.Error(), c.said) {
			t.Errorf("%q: got %q, %v; want %q, %q", c.content, got, err, c.found, c.said)
		}
	}
}
