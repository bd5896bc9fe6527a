package daemon

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"reflect"
	"regexp"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/audit/sink"
	"github.com/agentd/agentd/internal/audit/store"
	"github.com/agentd/agentd/internal/daemon/layers"
	"github.com/agentd/agentd/policy"
)

// Users have configs like testdata/v1. It may gain a new key, and is never edited to fit the code.
func TestVersionOneKeepsLoading(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(os.CopyFS(dir, os.DirFS("testdata/v1")), os.Chmod(dir+"/headers", 0o600), writeCertificate(dir))
	if err != nil {
		t.Fatal(err)
	}
	c, err := readConfig(dir + "/agentd.yaml")
	if err != nil {
		t.Fatal(err)
	}
	agents := []policy.Agent{{Command: "my-agent", Refused: true}, {Command: "/opt/agents"}}
	if c.organisation.Defaults.Policy != dir+"/defaults.yaml" || !reflect.DeepEqual(c.agents.List, agents) {
		t.Errorf("got %+v, %+v", c.organisation.Defaults, c.agents.List)
	}
	if c.organisation.Baseline.Policy != dir+"/baseline.yaml" || c.sandboxes != 20 || c.requests != 100 ||
		c.metrics != "127.0.0.1:9464" ||
		c.caches != (layers.Bounds{Size: 3 << 30, Age: 7 * 24 * time.Hour}) ||
		c.retention != (store.Retention{Size: 2 << 30, Age: 30 * 24 * time.Hour}) {
		t.Errorf("got %+v", c)
	}
	var f configFile
	if err := f.decode(dir + "/agentd.yaml"); err != nil || !reflect.DeepEqual(f.Sinks, []sink.Config{
		{Type: "journald"},
		{
			Type: "syslog", Name: "siem", Format: "ocsf", Address: "tls://logs.example.com:6514", MaxSize: 8192,
			TLS: sink.TLS{CA: "cert.pem", Cert: "cert.pem", Key: "key.pem", ServerName: "siem.example.com"},
		},
		{
			Type: "otlp", Format: "json", Address: "https://collector.example.com:4318",
			Headers: map[string]string{"X-Team": "builds"}, HeadersFile: "headers", Compression: "gzip",
			Filter: &sink.Filter{Verdicts: []audit.Verdict{audit.Deny}, Kinds: []audit.Kind{audit.Exec, audit.Net}},
		},
	}) {
		t.Errorf("got the sinks %+v, %v", f.Sinks, err)
	}
}

func TestVersionOneHasEveryKey(t *testing.T) {
	text, err := os.ReadFile("testdata/v1/agentd.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var visit func(reflect.Type)
	visit = func(typ reflect.Type) {
		if typ.Kind() == reflect.Slice || typ.Kind() == reflect.Pointer {
			visit(typ.Elem())
		} else if typ.Kind() == reflect.Struct && typ != reflect.TypeFor[yaml.Node]() {
			for field := range typ.Fields() {
				if key := field.Tag.Get("yaml"); !regexp.MustCompile(`\b` + key + `:`).Match(text) {
					t.Errorf("the sample lacks the key %s; add it", key)
				}
				visit(field.Type)
			}
		}
	}
	visit(reflect.TypeFor[configFile]())
}

func writeCertificate(dir string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	return errors.Join(certErr, keyErr,
		os.WriteFile(dir+"/cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o644),
		os.WriteFile(dir+"/key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}
