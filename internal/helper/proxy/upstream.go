package proxy

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/http/httpproxy"
	socks "golang.org/x/net/proxy"

	"github.com/agentd/agentd/internal/text/logins"
	"github.com/agentd/agentd/internal/text/proxies"
	"github.com/agentd/agentd/policy"
)

// Upstream is the caller's own proxies, through which this one reaches other hosts.
type Upstream struct {
	proxies.Set
	// Rules say at which addresses they may be reached. Without any, there is none.
	Rules *policy.Rules
	// Offered has the sandbox reach them through this proxy too.
	Offered bool
}

// upstream makes the proxy's connections. Its zero value connects directly.
type upstream struct {
	plain, secure *url.URL
	// choose returns the one for a URL, or nil.
	choose func(*url.URL) (*url.URL, error)
	// dialers has one for each, by its address.
	dialers map[string]*net.Dialer
}

func newUpstream(c Upstream) (u upstream, _ error) {
	if c.Rules == nil {
		return u, nil
	}
	rules, err := policy.Compile(c.Rules)
	if err != nil {
		return u, err
	}
	u.dialers = map[string]*net.Dialer{}
	for _, at := range c.URLs() {
		u.dialers[at.Host] = newDialer(rules, at.Hostname())
	}
	// A client that has been given one of them uses it for all that it sends there.
	u.plain, _ = proxies.Parse(cmp.Or(c.Plain, c.Secure))
	u.secure, _ = proxies.Parse(cmp.Or(c.Secure, c.Plain))
	if u.plain == nil || u.secure == nil {
		return u, fmt.Errorf("a proxy's address is no URL; check %v", c.Variables)
	}
	u.choose = (&httpproxy.Config{HTTPProxy: c.Plain, HTTPSProxy: c.Secure, NoProxy: c.Except}).ProxyFunc()
	return u, nil
}

// transport returns one that reaches a host through the caller's proxy, or where that does not apply with direct.
func (u upstream) transport(direct *net.Dialer, roots *x509.CertPool) *http.Transport {
	t := newTransport(direct, roots)
	if u.choose == nil {
		return t
	}
	t.Proxy = func(r *http.Request) (*url.URL, error) { return u.choose(r.URL) }
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		return cmp.Or(u.dialers[address], direct).DialContext(ctx, network, address)
	}
	return t
}

// connect has the caller's proxy open a tunnel.
func (u upstream) connect(ctx context.Context, address string, roots *x509.CertPool) (conn net.Conn, err error) {
	dialer := u.dialers[u.secure.Host]
	switch u.secure.Scheme {
	case "http":
		conn, err = dialer.DialContext(ctx, "tcp", u.secure.Host)
	case "https":
		config := &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
		conn, err = (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", u.secure.Host)
	default:
		through, err := socks.FromURL(u.secure, dialer)
		if err != nil {
			return nil, err
		}
		return through.Dial("tcp", address)
	}
	if err != nil {
		return nil, err
	}
	answers := bufio.NewReader(conn)
	if err := u.askForTunnel(conn, answers, address); err != nil {
		conn.Close()
		return nil, err
	}
	return replayed{conn, answers}, nil
}

func (u upstream) askForTunnel(conn net.Conn, answers *bufio.Reader, address string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address}
	if value := logins.In(u.secure); value != "" {
		request.Header = http.Header{"Proxy-Authorization": {value}}
	}
	_ = conn.SetDeadline(time.Now().Add(connectTimeout)) // every TCP connection can have one
	if err := request.Write(conn); err != nil {
		return err
	}
	answer, err := http.ReadResponse(answers, request) //nolint:bodyclose // its body is the tunnel
	switch {
	case err != nil:
		return err
	case answer.StatusCode == http.StatusProxyAuthRequired:
		return errNoPassword
	case answer.StatusCode != http.StatusOK:
		return fmt.Errorf("the proxy at %s answered with status %d", u.secure.Host, answer.StatusCode)
	}
	return conn.SetDeadline(time.Time{})
}
