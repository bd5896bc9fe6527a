package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "agentd.yaml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestConfig(t *testing.T) {
	for _, text := range []string{
		"baseline: floor.yaml\nquotas: {sandboxes: 3}\n",
		"\ufeff---\r\nversion: 1\r\nbaseline: ./floor.yaml\r\nquotas:\r\n  sandboxes: 3\r\n",
		`{"baseline": "floor.yaml", "quotas": {"sandboxes": 3}}`,
	} {
		path := writeConfig(t, text)
		c, err := readConfig(path)
		if err != nil || c.Baseline != filepath.Join(filepath.Dir(path), "floor.yaml") || c.Quotas.Sandboxes != 3 || c.Quotas.Requests != 2000 {
			t.Errorf("%q: got %+v, %v", text, c, err)
		}
	}
}

func TestConfigMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"version: 1\nbasline: a\n":                  `:2: unknown key "basline"`,
		"version: 1\nbaseline:\n":                   ":2: the baseline is empty",
		"baseline: ''\n":                            ":1: the baseline is empty",
		"baseline: a\nbaseline: b\n":                ":2: ",
		"baseline: {files: {}}\n":                   ":1: a value of the wrong kind",
		"version: 1\n---\nbaseline: a\n":            "second document",
		"\n":                                        "is empty",
		"version: 2\n":                              "reads version 1",
		"quotas: {sandboxes: 0}\n":                  "a quota must be",
		"quotas: {requests: 9000000000000000000}\n": "a quota must be",
	} {
		if _, err := readConfig(writeConfig(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
