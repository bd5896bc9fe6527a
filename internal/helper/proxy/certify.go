package proxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"time"
)

// certify makes a certificate for some hosts, and the authority that a sandbox trusts for it. The authority's key is
// dropped here, so it never vouches for anything else.
func certify(hosts []string) (own tls.Certificate, authority *x509.Certificate, err error) {
	authorityKey, authorityErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(authorityErr, err); err != nil {
		return own, nil, err
	}
	from, until := time.Now().AddDate(0, 0, -1), time.Now().AddDate(2, 0, 0)
	authority = &x509.Certificate{
		Subject: pkix.Name{CommonName: "agentd, for one sandbox's registries"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey)
	if err != nil {
		return own, nil, err
	}
	if authority, err = x509.ParseCertificate(der); err != nil {
		return own, nil, err
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: Name}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if addr := net.ParseIP(host); addr != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, addr)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	der, err = x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), authorityKey)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, authority, err
}
