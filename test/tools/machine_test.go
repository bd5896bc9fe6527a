//go:build e2e

package tools

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/agentd/agentd/test/internal/harness"
)

// The mounts of this file are made in the rig's namespace, and end with it.

const (
	// domain is the company's, whose authority signs the registries' certificate.
	domain = "company.test"
	// installed is where the users find what the script "install" has put into root's cache.
	installed   = "/usr/src"
	rootsFolder = "/etc/ssl/certs"
)

// certificates are the company's.
type certificates struct {
	// authority is in PEM.
	authority string
	server    tls.Certificate
}

// machine makes the rig a machine of the company's: it has the tools, and trusts the authority.
var machine = sync.OnceValues(func() (*certificates, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	if err := bind(filepath.Join(cache, "agentd/tools"), installed); err != nil {
		return nil, fmt.Errorf("%w; run scripts/deps tools", err)
	}
	// The tools leave files in /tmp when they run unconfined.
	if err := syscall.Mount("tmpfs", "/tmp", "tmpfs", 0, ""); err != nil {
		return nil, fmt.Errorf("replace /tmp: %w", err)
	}
	company, err := certify()
	if err != nil {
		return nil, err
	}
	return company, trust(company.authority)
})

func bind(from, to string) error {
	if err := syscall.Mount(from, to, "", syscall.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount %s on %s: %w", from, to, err)
	}
	return nil
}

func certify() (*certificates, error) {
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "The company's authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	root, err := sign(authority, nil)
	if err != nil {
		return nil, err
	}
	server, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "*." + domain}, DNSNames: []string{"*." + domain},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, root)
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw})
	return &certificates{authority: string(text), server: *server}, nil
}

// sign makes a key and its certificate, which signs itself if there is no issuer.
func sign(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().Add(24 * time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, &key.PublicKey, issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// trust adds an authority to the system's roots and to Java's, as update-ca-certificates would.
func trust(authority string) error {
	copied := filepath.Join(harness.Rig.Root, "certs")
	if err := run(exec.Command("cp", "-aL", rootsFolder, copied)); err != nil {
		return err
	}
	if err := bind(copied, rootsFolder); err != nil {
		return err
	}
	add := exec.Command("sh", "-ec", `cat >company.pem; cat company.pem >>ca-certificates.crt
		keytool -importcert -noprompt -alias company -file company.pem -keystore java/cacerts -storepass changeit`)
	add.Dir = copied
	add.Stdin = strings.NewReader(authority)
	return run(add)
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w: %s", cmd.Args, err, out)
	}
	return nil
}
