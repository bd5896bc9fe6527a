package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

// The world's addresses, all on the rig's own loopback.
const (
	Nameserver = "127.0.0.53"
	// Site is what every name under .test resolves to, unless SetRecords says otherwise.
	Site = "127.0.0.2"
	// OtherSite is the same web site, but no name leads to it.
	OtherSite = "127.0.0.3"
)

// World is a name server, and a web site on ports 80, 8080 and 443 of Site, OtherSite and ::1 that
// answers "hello". Both remember what reached them.
type World struct {
	// CertFile is the site's certificate, good for ok.test, no.test and their subdomains.
	CertFile string
	// Mux can be given more pages.
	Mux http.ServeMux

	site   *http.Server
	secure *tls.Config

	mu      sync.Mutex
	records map[string][]dns.RR
	seen    map[string]int
}

func startWorld(dir string) (*World, error) {
	w := &World{CertFile: filepath.Join(dir, "cert.pem"), records: map[string][]dns.RR{}, seen: map[string]int{}}
	cert, err := w.certify()
	if err != nil {
		return nil, err
	}
	udp, err := net.ListenPacket("udp", Nameserver+":53")
	if err != nil {
		return nil, err
	}
	tcp, err := net.Listen("tcp", Nameserver+":53")
	if err != nil {
		return nil, err
	}
	go dns.ActivateAndServe(nil, udp, w) //nolint:errcheck // the servers end with the program
	go dns.ActivateAndServe(tcp, nil, w) //nolint:errcheck // likewise

	w.Mux.HandleFunc("/", func(out http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(out, "hello") })
	w.site = &http.Server{ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			w.see("request", r.Host+r.URL.Path)
			w.Mux.ServeHTTP(out, r)
		})}
	w.secure = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		w.see("hello", hello.ServerName)
		return cert, nil
	}}
	if err := w.Serve(Site, OtherSite, "::1"); err != nil {
		return nil, err
	}
	return w, nil
}

// ServeOn puts the web site on a host too.
func (w *World) ServeOn(h *Host) error {
	return h.Do(func() error { return w.Serve(h.IPv4.String(), h.IPv6.String()) })
}

// Serve puts the web site on more addresses, in the calling thread's network namespace.
func (w *World) Serve(addresses ...string) error {
	for _, address := range addresses {
		for _, port := range []string{"80", "8080", "443"} {
			l, err := net.Listen("tcp", net.JoinHostPort(address, port))
			if err != nil {
				return err
			}
			if port == "443" {
				l = tls.NewListener(l, w.secure)
			}
			go w.site.Serve(l) //nolint:errcheck // the servers end with the program
		}
	}
	return nil
}

func (w *World) certify() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "ok.test"},
		DNSNames:  []string{"ok.test", "*.ok.test", "no.test", "*.no.test"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key},
		os.WriteFile(w.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644)
}

func (w *World) see(what, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[what+" "+name]++
}

func (w *World) count(what, name string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen[what+" "+name]
}

// Lookups counts the queries for a name.
func (w *World) Lookups(name string) int { return w.count("lookup", name) }

// Hellos counts the TLS handshakes that asked for a name.
func (w *World) Hellos(name string) int { return w.count("hello", name) }

// Requests counts the requests for a host and path, as in "ok.test/".
func (w *World) Requests(hostAndPath string) int { return w.count("request", hostAndPath) }

// SetRecords sets the answer for a name, in zone file syntax. With no records it does not exist.
func (w *World) SetRecords(name string, records ...string) error {
	parsed := []dns.RR{}
	for _, text := range records {
		rr, err := dns.NewRR(text)
		if err != nil {
			return err
		}
		parsed = append(parsed, rr)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records[name] = parsed
	return nil
}

// SetAddresses makes a name lead to some addresses, with a TTL of an hour.
func (w *World) SetAddresses(name string, addresses ...netip.Addr) error {
	var records []string
	for _, a := range addresses {
		kind := "AAAA"
		if a.Is4() {
			kind = "A"
		}
		records = append(records, fmt.Sprintf("%s. 3600 %s %s", name, kind, a))
	}
	return w.SetRecords(name, records...)
}

// ServeDNS answers a query.
func (w *World) ServeDNS(out dns.ResponseWriter, query *dns.Msg) {
	q, reply := query.Question[0], new(dns.Msg).SetReply(query)
	name := strings.ToLower(strings.TrimSuffix(q.Name, "."))
	w.see("lookup", name)
	w.mu.Lock()
	records, set := w.records[name]
	w.mu.Unlock()
	if !set && strings.HasSuffix(name, ".test") {
		records = []dns.RR{
			&dns.A{
				Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 1}, A: net.ParseIP(Site),
			},
		}
	}
	reply.RecursionAvailable = true
	if len(records) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
	reply.Answer = slices.DeleteFunc(slices.Clone(records), func(rr dns.RR) bool {
		return rr.Header().Rrtype != q.Qtype && rr.Header().Rrtype != dns.TypeCNAME
	})
	if _, udp := out.RemoteAddr().(*net.UDPAddr); udp {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = out.WriteMsg(reply)
}
