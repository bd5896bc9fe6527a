package sink

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// TLS says how to trust a receiver, and how to be trusted by it. Its certificate is always verified.
type TLS struct {
	// CA takes the place of the system's authorities.
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
	// ServerName defaults to the address's host.
	ServerName string `yaml:"server_name"`
}

func (t TLS) load(dir, host string) (*tls.Config, error) {
	config := &tls.Config{ServerName: cmp.Or(t.ServerName, host), MinVersion: tls.VersionTLS12}
	if t.CA != "" {
		pem, err := readFile(dir, t.CA, "tls.ca", false)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls.ca %s holds no certificate; name a file in PEM form", t.CA)
		}
	}
	if t.Cert == "" && t.Key == "" {
		return config, nil
	}
	if t.Cert == "" || t.Key == "" {
		return nil, errors.New("a client certificate needs both tls.cert and tls.key; add the other")
	}
	cert, err := readFile(dir, t.Cert, "tls.cert", false)
	if err != nil {
		return nil, err
	}
	key, err := readFile(dir, t.Key, "tls.key", true)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("tls.cert and tls.key are not a pair (%w); "+
			"name a certificate and its unencrypted key, in PEM form", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}
