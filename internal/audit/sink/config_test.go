package sink

import (
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestMistakes(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"good": "A: hunter2", "bare": "# one\nhunter2", "empty": "\n", "public": "A: hunter2",
	} {
		must(t, os.WriteFile(dir+"/"+name, []byte(text), 0o600))
	}
	must(t, os.Chmod(dir+"/public", 0o644))
	const repeated = `sink 2 ("journald"): an earlier sink has that name`
	const otlp, syslog = "type: otlp, address: 'https://a.test', ", "type: syslog, address: 'tls://a.test', "
	for entry, want := range map[string]string{
		"":                                                         `unknown type ""`,
		"type: journald":                                           repeated,
		"type: journald, name: ../a":                               "not fit for a file",
		"type: journald, format: cef":                              "use json or ocsf",
		"type: journald, address: here":                            "full path",
		"type: journald, tls: {ca: good}":                          "are for syslog and otlp",
		"type: journald, filter: {}":                               "would send nothing",
		"type: journald, filter: {kinds: []}":                      "would send nothing",
		"type: journald, filter: {kinds: [network]}":               `filter.kinds has "network"; use any of: file`,
		"type: journald, filter: {verdicts: [denied]}":             `filter.verdicts has "denied"; use any of: allow`,
		"type: syslog":                                             "tls:// or tcp://",
		"type: syslog, address: 'udp://a:1'":                       "tls:// or tcp://",
		"type: syslog, address: 'tcp://a:0'":                       "from 1 to 65535",
		"type: syslog, address: 'tcp://a/b'":                       "only a host and a port",
		"type: syslog, address: 'tcp://a', tls: {ca: good}":        "not encrypted",
		"type: otlp, address: 'https://me:hunter2@a.test'":         "a user or a password",
		"type: otlp, address: 'https://me:hunter2'":                "must be a URL",
		"type: otlp, address: 'http://a.test', headers_file: good": "unencrypted",
		syslog + "compression: gzip":                               "are for otlp",
		syslog + "max_size: 100":                                   "at least 2048",
		syslog + "tls: {ca: absent}":                               "no such file",
		syslog + "tls: {ca: .}":                                    "not a regular file",
		syslog + "tls: {ca: good}":                                 "holds no certificate",
		syslog + "tls: {cert: good}":                               "needs both",
		syslog + "tls: {cert: good, key: good}":                    "not a pair",
		syslog + "tls: {cert: good, key: public}":                  "mode 600",
		otlp + "compression: zstd":                                 "use gzip or none",
		otlp + "headers_file: public":                              "mode 600",
		otlp + "headers_file: bare":                                "bare:2: the line is not a header",
		otlp + "headers_file: empty":                               "holds no header",
		otlp + `headers: {A: "hunter2\r\nB: c"}`:                   "is not a header",
		otlp + "headers: {content-type: a}":                        "agentd does itself",
	} {
		var configs []Config
		must(t, yaml.Unmarshal([]byte("[{type: journald}, {"+entry+"}]"), &configs))
		_, err := Prepare(configs, dir)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("{%s}: got %v, want %q", entry, err, want)
		}
	}
}
