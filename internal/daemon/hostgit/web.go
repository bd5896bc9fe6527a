package hostgit

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/text/logins"
)

const connectTimeout = 30 * time.Second

// web makes requests as git would, with the user's http.* settings. Their login goes to one origin alone.
type web struct {
	*errand
	client http.Client
	// base is the remote's address. header is for every request to its origin, and has the login once that is known.
	base   *url.URL
	header http.Header
	asked  bool // for the login
}

func (e *errand) newWeb(address string) (*web, error) {
	base, err := url.Parse(strings.TrimSuffix(address, "/"))
	if err != nil {
		return nil, errors.New("the remote's address is no URL")
	}
	w := &web{errand: e, base: base, header: http.Header{}}
	s := e.settingsFor("http", address)
	if password, given := base.User.Password(); given {
		w.header.Set("Authorization", logins.Basic(base.User.Username(), password))
	}
	if name, value, given := strings.Cut(s.get("http.extraheader"), ":"); given {
		w.header.Set(name, strings.TrimSpace(value))
	}
	// Some servers know git's own requests by this.
	w.header.Set("User-Agent", cmp.Or(s.get("http.useragent"), "git/2.0 (agentd)"))
	secure, err := tlsSettings(s)
	if err != nil {
		return nil, err
	}
	proxy := e.settings.get("remote." + e.Remote + ".proxy")
	if proxy == "" {
		proxy = s.get("http.proxy")
	}
	w.client.Transport = &http.Transport{
		Proxy:       func(r *http.Request) (*url.URL, error) { return e.chooseProxy(r, proxy) },
		DialContext: e.dial, TLSClientConfig: secure, TLSHandshakeTimeout: connectTimeout, ForceAttemptHTTP2: true,
	}
	w.client.CheckRedirect = w.checkRedirect
	return w, nil
}

func tlsSettings(s settings) (*tls.Config, error) {
	unverified := slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(s.get("http.sslverify")))
	secure := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: unverified}
	if file := cmp.Or(os.Getenv("GIT_SSL_CAINFO"), s.path("http.sslcainfo")); file != "" {
		authorities, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read the certificates that git trusts: %w", err)
		}
		secure.RootCAs = x509.NewCertPool()
		secure.RootCAs.AppendCertsFromPEM(authorities)
	}
	if file := s.path("http.sslcert"); file != "" {
		own, err := tls.LoadX509KeyPair(file, cmp.Or(s.path("http.sslkey"), file))
		if err != nil {
			return nil, fmt.Errorf("read http.sslCert: %w", err)
		}
		secure.Certificates = []tls.Certificate{own}
	}
	return secure, nil
}

// chooseProxy asks the baseline about the host behind a proxy. dial does about the proxy itself.
func (e *errand) chooseProxy(r *http.Request, chosen string) (proxy *url.URL, err error) {
	switch {
	case strings.Contains(chosen, "://"):
		proxy, err = url.Parse(chosen)
	case chosen != "":
		proxy, err = url.Parse("http://" + chosen)
	default:
		proxy, err = http.ProxyFromEnvironment(r)
	}
	if err != nil {
		return nil, errors.New("the address of git's proxy is no URL")
	}
	if proxy == nil {
		return nil, nil
	}
	port, _ := net.LookupPort("tcp", cmp.Or(r.URL.Port(), r.URL.Scheme)) // it is a number, or http or https
	return proxy, e.checkNamed(r.URL.Hostname(), uint16(port))
}

func (e *errand) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address) // package http has joined them
	dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(address)
		if err != nil || to.Addr().IsUnspecified() { // the kernel would take that for this host
			return refusal("The name resolves to the unspecified address.")
		}
		return e.checkHost(host, to.Addr(), to.Port())
	}}
	return dialer.DialContext(ctx, network, address)
}

func (w *web) isOwn(u *url.URL) bool { return u.Scheme == w.base.Scheme && u.Host == w.base.Host }

// checkRedirect lets a download go on elsewhere, with none of its headers.
func (w *web) checkRedirect(next *http.Request, before []*http.Request) error {
	const maxRedirects = 5
	if len(before) == maxRedirects || next.Method != http.MethodGet || before[0].Method != http.MethodGet {
		return http.ErrUseLastResponse
	}
	if next.URL.Scheme != before[0].URL.Scheme || next.URL.Host != before[0].URL.Host {
		next.Header = http.Header{}
	}
	return nil
}

// request is one to be made. Its body can be sent twice only if it is a *bytes.Reader.
type request struct {
	method, url string
	header      map[string]string
	body        io.Reader
	// size is that of any other body, if it is known.
	size int64
}

// do returns the answer to a request that has succeeded.
func (w *web) do(r request) (*http.Response, error) {
	out, err := http.NewRequest(r.method, r.url, r.body)
	if err != nil {
		return nil, errors.New("the server has named an address that is no URL")
	}
	out.URL.User, out.ContentLength = nil, cmp.Or(r.size, out.ContentLength)
	repeatable := r.body == nil || out.GetBody != nil
	takesLogin := w.isOwn(out.URL) && r.header["Authorization"] == ""
	if takesLogin && !repeatable {
		w.logIn()
	}
	answer, err := w.send(out, r.header)
	if err == nil && answer.StatusCode == http.StatusUnauthorized && takesLogin && repeatable && w.logIn() {
		answer.Body.Close()
		if r.body != nil {
			out.Body, _ = out.GetBody() // it cannot fail for bytes
		}
		answer, err = w.send(out, r.header)
	}
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, whose query may be a signature
	}
	if answer.StatusCode >= http.StatusMultipleChoices {
		answer.Body.Close()
		return nil, fmt.Errorf("%s answered %s", out.URL.Host, strconv.Quote(answer.Status))
	}
	return answer, nil
}

func (w *web) send(out *http.Request, header map[string]string) (*http.Response, error) {
	out = out.Clone(out.Context())
	if w.isOwn(out.URL) {
		out.Header = w.header.Clone()
	}
	for name, value := range header {
		out.Header.Set(name, value)
	}
	return w.client.Do(out)
}

// logIn asks ~/.netrc and then the user's credential helpers, once. It reports whether it has found a new login.
func (w *web) logIn() bool {
	if w.asked || w.header.Get("Authorization") != "" {
		return false
	}
	w.asked = true
	netrc, _ := os.ReadFile(os.Getenv("HOME") + "/.netrc") // most have none
	login := logins.InNetrc(string(netrc), w.base)
	if login == "" {
		login = w.askHelpers()
	}
	if login != "" {
		w.header.Set("Authorization", login)
	}
	return login != ""
}

func (w *web) askHelpers() string {
	cmd := w.git("credential", "fill")
	cmd.Stdin = strings.NewReader("url=" + w.base.String() + "\n\n")
	out, err := cmd.Output()
	if err != nil { // it has said why, and the server may do without
		return ""
	}
	fields := map[string]string{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		fields[key] = value
	}
	return logins.Basic(fields["username"], fields["password"])
}
