package proxy

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/agentd/agentd/internal/text/logins"
)

func TestTheSandboxTrustsWhatItDidAndTheProxy(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	own, authority, err := certify([]string{"registry.test", "192.0.2.1"})
	must(err)
	_, company, err := certify(nil)
	must(err)
	_, forJava, err := certify(nil)
	must(err)
	store, err := pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{forJava}, "words")
	must(err)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: company.Raw})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("secret")})...)
	dir := t.TempDir()
	must(os.WriteFile(filepath.Join(dir, "company.pem"), text, 0o600))
	must(os.WriteFile(filepath.Join(dir, "store"), store, 0o600))

	roots, trust, err := readTrust(logins.Trust{
		Files:      []string{dir, "/nonexistent"},
		JavaStores: []logins.JavaStore{{Path: filepath.Join(dir, "store"), Password: "words"}},
	}, authority)
	must(err)
	inside := x509.NewCertPool()
	inside.AppendCertsFromPEM(trust.PEM)
	leaf, err := x509.ParseCertificate(own.Certificate[0])
	must(err)
	for name, want := range map[string]bool{"registry.test": true, "192.0.2.1": true, "a.registry.test": false} {
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: inside, DNSName: name}); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, pool := range []*x509.CertPool{inside, roots} {
		_, err = company.Verify(x509.VerifyOptions{Roots: pool})
		must(err)
	}
	_, err = leaf.Verify(x509.VerifyOptions{Roots: roots})
	if err == nil || bytes.Contains(trust.PEM, []byte("KEY-")) {
		t.Error("the proxy trusts its own authority, or the sandbox is given a key")
	}
	java, err := pkcs12.DecodeTrustStore(trust.Java, "")
	must(err)
	for _, cert := range []*x509.Certificate{authority, company, forJava} {
		if !slices.ContainsFunc(java, cert.Equal) {
			t.Error("Java's store lacks a certificate")
		}
	}
}
