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
		"baseline: floor.yaml\nquotas: {sandboxes: 3}\nretention: {size: 2MiB, age: unlimited}\n",
		"\ufeff---\r\nversion: 1\r\nbaseline: ./floor.yaml\r\nquotas:\r\n  sandboxes: 3\r\n" +
			"retention:\r\n  size: 2 mib\r\n  age: unlimited\r\nsinks:\r\nmetrics:\r\n",
		`{"baseline": "floor.yaml", "quotas": {"sandboxes": 3}, "retention": {"size": 2097152, "age": "unlimited"}}`,
	} {
		path := writeConfig(t, text)
		baseline := filepath.Join(filepath.Dir(path), "floor.yaml")
		if err := os.WriteFile(baseline, []byte("version: 1\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		c, err := readConfig(path)
		if err != nil || c.organisation.Baseline.Policy != baseline || c.sandboxes != 3 || c.requests != 2000 ||
			c.retention.Size != 2<<20 || c.retention.Age != 0 {
			t.Errorf("%q: got %+v, %v", text, c, err)
		}
	}
}

func TestPackagedConfigShowsTheDefaults(t *testing.T) {
	const packaged = "../../packaging/agentd.yaml"
	plain, err := readConfig(packaged)
	if err != nil || plain.metrics != "" || plain.organisation.Baseline != nil {
		t.Fatal(plain, err)
	}
	text, _ := os.ReadFile(packaged) // it has just been read
	uncomment := strings.NewReplacer("#retention", "retention", "#quotas", "quotas", "#metrics", "metrics",
		"#caches", "caches")
	shown, err := readConfig(writeConfig(t, uncomment.Replace(string(text))))
	if err != nil || shown.retention != plain.retention || shown.sandboxes != plain.sandboxes ||
		shown.requests != plain.requests || shown.caches != plain.caches || shown.metrics == "" {
		t.Errorf("%+v, %v", shown, err)
	}
}

func TestConfigMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"version: 1\nbasline: a\n":       `:2: unknown key "basline"`,
		"version: 1\nbaseline:\n":        ":2: baseline is empty",
		"baseline: ''\n":                 ":1: baseline is empty",
		"baseline: a\nbaseline: b\n":     ":2: ",
		"baseline: {files: {}}\n":        ":1: baseline is of the wrong kind",
		"retention: {sise: 1GiB}\n":      "the keys here are size, age",
		"sinks: [{tpye: journald}]\n":    "the keys here are type, ",
		"sinks: journald\n":              ":1: a value of the wrong kind; give a list",
		"retention: {size: 100}\n":       `:1: retention.size cannot be "100"`,
		"retention: {age: 0}\n":          ":1: retention.age cannot be",
		"caches: {size: 100}\n":          `:1: caches.size cannot be "100"`,
		"caches: {age: }\n":              ":1: caches.age is empty",
		"metrics: {listen: 9464}\n":      ":1: metrics.listen cannot be",
		"version: 1\n---\nbaseline: a\n": "second document",
		"\n":                             "is empty",
		"sinks:\n- tls: {ca: ''}\n":      ":2: a value is empty",
		"sinks:\n-\n":                    ":2: a value is empty",
		"quotas:\n  sandboxes:\n":        ":2: a value is empty",
		"quotas:\n\tsandboxes: 3\n": ":2: not valid YAML: found character that cannot start any token; " +
			"indent with spaces",
		"version: 1\nbaseline:\u00a0a\nsinks:\n": "replace the no-break space",
		"```yaml\nversion: 1\n```\n": ":1: not valid YAML: found character that cannot start any token; " +
			"remove the code fence",
		"defaults: missing.yaml\n":                            "missing.yaml",
		"agents: [claude]\n":                                  ":1: a value of the wrong kind; give keys with values",
		"agents: [{name: a}]\n":                               "the keys here are command, unconfined",
		"agents: [{unconfined: refuse}]\n":                    "entry 1 of agents names no program",
		"agents: [{command: a, unconfined: deny}]\n":          `or unconfined: record, not "deny"`,
		"agents: [{command: ~/a, unconfined: refuse}]\n":      "means something else to each user",
		"agents: [{command: a -p, unconfined: refuse}]\n":     "with no arguments",
		"agents: [{command: '*', unconfined: refuse}]\n":      "would refuse /bin/sh to the whole host",
		"agents: [{command: agentctl, unconfined: refuse}]\n": "agentctl to the whole host",
		"version: 2\n":                              "reads version 1",
		"quotas: {sandboxes: 0}\n":                  "a quota must be",
		"quotas: {requests: 9000000000000000000}\n": "a quota must be",
	} {
		if _, err := readConfig(writeConfig(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
