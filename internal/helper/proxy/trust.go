package proxy

import (
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/agentd/agentd/internal/text/logins"
)

const (
	// maxTrusted bounds the bytes of one file of certificates, and those of all the certificates that are kept.
	maxTrusted = 2 << 20
	// javaPassword is the one that Java's stores of certificates come with.
	javaPassword = "changeit"
)

// systemBundles are where distributions keep what the host trusts. The first that has a certificate counts.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// Trust is what a sandbox's tools are to trust: all that they did, and the proxy. It holds no key.
type Trust struct {
	PEM []byte
	// Java is a PKCS #12 store without a password.
	Java []byte
}

// certificates is a set, in the order of their adding.
type certificates struct {
	list []*x509.Certificate
	seen map[string]bool
	size int
}

// readTrust returns what the registries' own certificates are checked against, and that with authority for the sandbox.
// A file that cannot be read adds nothing, as it does to most tools.
func readTrust(c logins.Trust, authority *x509.Certificate) (roots *x509.CertPool, trust Trust, err error) {
	found := certificates{seen: map[string]bool{}}
	for i := 0; i < len(systemBundles) && found.list == nil; i++ {
		found.addPEM(readRegular(systemBundles[i]))
	}
	found.addPEM([]byte(c.Text))
	for _, name := range c.Files {
		found.addPEM(readRegular(name))
		entries, _ := os.ReadDir(name) // most are no folder
		for _, entry := range entries {
			found.addPEM(readRegular(filepath.Join(name, entry.Name())))
		}
	}
	for _, cert := range slices.Concat(found.list, []*x509.Certificate{authority}) {
		trust.PEM = append(trust.PEM, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	for _, store := range c.JavaStores {
		found.addJava(store)
	}
	roots = x509.NewCertPool()
	var entries []pkcs12.TrustStoreEntry
	for _, cert := range found.list {
		roots.AddCert(cert)
	}
	for i, cert := range append(found.list, authority) { // Java keeps one of each name, and subjects repeat
		entries = append(entries, pkcs12.TrustStoreEntry{Cert: cert, FriendlyName: fmt.Sprint(i)})
	}
	if trust.Java, err = pkcs12.Passwordless.EncodeTrustStoreEntries(entries, ""); err != nil {
		return nil, trust, fmt.Errorf("write the trusted certificates for Java: %w", err)
	}
	return roots, trust, nil
}

func (c *certificates) add(der []byte) {
	if c.seen[string(der)] || c.size+len(der) > maxTrusted {
		return
	}
	if cert, err := x509.ParseCertificate(der); err == nil {
		c.seen[string(der)] = true
		c.list, c.size = append(c.list, cert), c.size+len(der)
	}
}

func (c *certificates) addPEM(text []byte) {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			c.add(block.Bytes)
		}
	}
}

func (c *certificates) addJava(store logins.JavaStore) {
	data := readRegular(store.Path)
	if bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")) {
		// In the older format, JKS, each certificate follows its type and its length, in the clear.
		for _, rest := range bytes.Split(data, []byte("\x00\x05X.509"))[1:] {
			if len(rest) > 4 && uint64(binary.BigEndian.Uint32(rest)) <= uint64(len(rest)-4) {
				c.add(rest[4:][:binary.BigEndian.Uint32(rest)])
			}
		}
		return
	}
	for _, password := range []string{store.Password, javaPassword} {
		if list, err := pkcs12.DecodeTrustStore(data, password); err == nil {
			for _, cert := range list {
				c.add(cert.Raw)
			}
			return
		}
	}
}

// readRegular returns nothing for what is no readable, regular file.
func readRegular(name string) []byte {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(f, maxTrusted)) // a part holds fewer certificates
	return data
}
