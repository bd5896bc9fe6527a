package audit

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestLabelsAreEqualHoweverTheyWereWritten(t *testing.T) {
	parsed, err := ParseLabels([]string{"job=4=2", "a/b.c=<é>"})
	if err != nil {
		t.Fatal(err)
	}
	var read Sandbox
	if err := json.Unmarshal([]byte(`{"labels": {"job": "4=2", "a/b.c": "\u003c\u00e9>"}}`), &read); err != nil {
		t.Fatal(err)
	}
	if read.Labels != parsed || parsed.String() != "a/b.c=<é>,job=4=2" {
		t.Errorf("read %q, and parsed %q", read.Labels, parsed)
	}
	if line, _ := json.Marshal(Sandbox{ID: "a"}); string(line) != `{"id":"a","uid":0}` {
		t.Errorf("a sandbox without labels is %s", line)
	}
}

func TestLabelsAreBounded(t *testing.T) {
	many := func(count, size int) (entries []string) {
		for i := range count {
			entries = append(entries, fmt.Sprintf("k%d=%s", i, strings.Repeat("v", size)))
		}
		return entries
	}
	for want, entries := range map[string][]string{
		"KEY=VALUE":         {"job"},
		"given already":     {"job=1", "job=2"},
		"is empty":          {"job="},
		`"" cannot`:         {"=1"},
		`"a\"b" cannot`:     {`a"b=1`},
		"up to 63":          {strings.Repeat("k", 64) + "=1"},
		"control character": {"job=a\nb"},
		"not UTF-8":         {"job=\xff"},
		"has 257 bytes":     many(1, MaxLabelValue+1),
		"at most 16":        many(MaxLabels+1, 1),
		"them to 1024":      many(4, MaxLabelValue),
	} {
		if _, err := ParseLabels(entries); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", entries, err, want)
		}
	}
	for _, entries := range [][]string{many(MaxLabels, 1), many(3, MaxLabelValue)} {
		if _, err := ParseLabels(entries); err != nil {
			t.Error(err)
		}
	}
}

func TestLabelsHoldNoSecrets(t *testing.T) {
	labels, err := ParseLabels([]string{"repo=https://ci:hunter2@example.com/shop"})
	if err != nil || strings.Contains(labels.String(), "hunter2") || !strings.Contains(labels.String(), "shop") {
		t.Errorf("got %q, %v", labels, err)
	}
}
