//go:build e2e

package tools

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/agentd/agentd/test/internal/harness"
)

// account is the user's name at every registry.
const account = "dev"

// registry is a private one: a web site on the rig's loopback that demands a token, and remembers its requests.
type registry struct {
	host, url, token string
	// private needs the token, and public does not. Both can be given pages.
	private, public http.ServeMux

	mu       sync.Mutex
	requests []request
}

type request struct {
	path       string
	authorized bool
}

var registries atomic.Uint32

func newRegistry(c *harness.Case, certificate tls.Certificate) *registry {
	c.Helper()
	host := strings.ToLower(strings.TrimPrefix(c.Name(), "Test")) + "." + domain
	r := &registry{host: host, url: "https://" + host, token: "dummy" + rand.Text()}
	address := netip.AddrFrom4([4]byte{127, 0, 2, byte(registries.Add(1))})
	c.SetAddresses(host, address)
	listener, err := tls.Listen("tcp", address.String()+":443", &tls.Config{
		Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"},
	})
	c.Must(err)
	server := &http.Server{Handler: r, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(listener) //nolint:errcheck // it ends with the test
	c.Cleanup(func() { server.Close() })
	return r
}

// basic is the token as a password, in the form in which it is sent.
func (r *registry) basic() string {
	return base64.StdEncoding.EncodeToString([]byte(account + ":" + r.token))
}

// showsToken says whether a text holds the token in either form.
func (r *registry) showsToken(text string) bool {
	return strings.Contains(text, r.token) || strings.Contains(text, r.basic())
}

func (r *registry) ServeHTTP(out http.ResponseWriter, in *http.Request) {
	accepted := []string{r.token, "Bearer " + r.token, "Basic " + r.basic()}
	authorized := slices.Contains(accepted, in.Header.Get("Authorization"))
	r.mu.Lock()
	r.requests = append(r.requests, request{in.URL.Path, authorized})
	r.mu.Unlock()
	switch _, pattern := r.public.Handler(in); {
	case pattern != "":
		r.public.ServeHTTP(out, in)
	case authorized:
		r.private.ServeHTTP(out, in)
	default:
		out.Header().Set("WWW-Authenticate", `Basic realm="company"`)
		http.Error(out, "this registry needs a token", http.StatusUnauthorized)
	}
}

// takeRequests returns those since the last call.
func (r *registry) takeRequests() []request {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.requests
	r.requests = nil
	return taken
}

// serve adds a private page that may change, such as a list of versions.
func (r *registry) serve(path, contentType, text string) {
	r.private.HandleFunc(exactly(path), func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Type", contentType)
		fmt.Fprint(out, text)
	})
}

// serveArchive adds a private file that never changes.
func (r *registry) serveArchive(path string, data []byte) {
	r.private.HandleFunc(exactly(path), func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Type", "application/octet-stream")
		out.Header().Set("Content-Length", fmt.Sprint(len(data)))
		out.Header().Set("Cache-Control", "max-age=31536000, immutable")
		_, _ = out.Write(data)
	})
}

// exactly makes a pattern for a path and nothing beneath it.
func exactly(path string) string {
	if strings.HasSuffix(path, "/") {
		return path + "{$}"
	}
	return path
}

// files are texts by their names.
type files map[string]string

func (f files) tarball(c *harness.Case) []byte {
	c.Helper()
	var packed bytes.Buffer
	compressed := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressed)
	for name, text := range f {
		c.Must(archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		_, err := io.WriteString(archive, text)
		c.Must(err)
	}
	c.Must(archive.Close())
	c.Must(compressed.Close())
	return packed.Bytes()
}

func (f files) zip(c *harness.Case) []byte {
	c.Helper()
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for name, text := range f {
		entry, err := archive.Create(name)
		c.Must(err)
		_, err = io.WriteString(entry, text)
		c.Must(err)
	}
	c.Must(archive.Close())
	return packed.Bytes()
}
