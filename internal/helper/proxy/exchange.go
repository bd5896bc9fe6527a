package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text"
	"github.com/agentd/agentd/internal/text/secret"
	"github.com/agentd/agentd/policy"
)

const (
	connectTimeout = 30 * time.Second
	maxLoggedPath  = 1024
)

// droppedHeaders are never sent on with a credential.
var droppedHeaders = []string{
	// Without Accept-Encoding the transport asks for gzip and undoes it, so that the answer can be masked.
	"accept-encoding", "upgrade", "connection",
	// By these some servers let a request be another than it seems.
	"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url",
	"x-original-uri", "x-forwarded-host", "x-forwarded-uri", "x-forwarded-prefix", "x-host",
}

// refusedAddress is the rules' refusal of an address that a host's name led to.
type refusedAddress struct{ policy.Decision }

func (refusedAddress) Error() string { return "the address is refused" }

// newDialer returns one that reaches a host only at the addresses that rules allow for it.
func newDialer(rules *policy.Policy, host string) *net.Dialer {
	return &net.Dialer{Timeout: connectTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		addr := to.Addr().Unmap().WithZone("")
		if addr.IsUnspecified() { // the kernel would take it for this host, past a rule for that
			return errors.New("the name resolves to the unspecified address")
		}
		if d := rules.Host(host, addr, false, to.Port()); !d.Allowed {
			return refusedAddress{d}
		}
		return nil
	}}
}

func newTransport(dialer *net.Dialer, roots *x509.CertPool) *http.Transport {
	return &http.Transport{
		DialContext: dialer.DialContext, TLSHandshakeTimeout: connectTimeout,
		TLSClientConfig:   &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: connectTimeout},
		MaxIdleConnsPerHost: 32, IdleConnTimeout: 90 * time.Second, MaxResponseHeaderBytes: 4 * maxHeader,
	}
}

// unfitRequest says why a request is never sent on, if it is not.
func unfitRequest(r *http.Request) string {
	switch upgrade := r.Header.Get("Upgrade"); {
	case slices.Contains([]string{"TRACE", "TRACK", "CONNECT"}, strings.ToUpper(r.Method)):
		return "TRACE and CONNECT are never sent with a credential."
	case upgrade != "" && upgrade != "h2c": // some clients offer that with each request, and do without
		return "The proxy does not change protocols, since it could not judge or record what follows."
	case !strings.HasPrefix(r.URL.Path, "/"):
		return "The request names no path."
	}
	return ""
}

func isWebSocket(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.EqualFold(r.Header.Get("Upgrade"), "websocket") &&
		strings.HasPrefix(r.URL.Path, "/")
}

func setCredential(out *http.Request, header, value string) {
	out.Trailer = nil
	plain := func(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "-")) }
	for name := range out.Header {
		if plain(name) == plain(header) || slices.Contains(droppedHeaders, plain(name)) {
			delete(out.Header, name)
		}
	}
	out.Header.Set(header, value)
}

func requestFacts(method string, target *url.URL, address, rule string, role policy.Role) audit.Facts {
	return audit.Facts{
		Kind: audit.Net, Op: audit.OpRequest, Verdict: audit.Allow, Target: address,
		Rule: rule, Role: role, Layer: Role,
		Detail: text.Clip(secret.Mask(method+" "+target.EscapedPath()), maxLoggedPath),
	}
}

// exchange is one request of the sandbox's, and its answer.
type exchange struct {
	w      http.ResponseWriter
	r      *http.Request
	hide   mask
	facts  audit.Facts
	record func(audit.Facts)
	// answered, if set, sees the host's answer before the sandbox does.
	answered func(*http.Response)
}

// stop answers in the host's place, and records why.
func (x *exchange) stop(status int, verdict audit.Verdict, reason string) {
	x.note(verdict, reason)
	http.Error(x.w, "agentd: "+x.facts.Reason, status)
}

func (x *exchange) note(verdict audit.Verdict, reason string) {
	x.facts.Verdict, x.facts.Reason = verdict, x.hide.text(reason)
	x.record(x.facts)
}

// send sends the request on as rewrite leaves it, and streams the answer back.
func (x *exchange) send(transport *http.Transport, rewrite func(out *http.Request)) {
	// Or the first byte of the answer would close a body that is still being sent on.
	_ = http.NewResponseController(x.w).EnableFullDuplex() // both HTTP/1 and HTTP/2 have it
	out := &maskedWriter{ResponseWriter: x.w, mask: x.hide}
	(&httputil.ReverseProxy{
		Transport: transport, BufferPool: buffers{},
		Rewrite: func(p *httputil.ProxyRequest) { rewrite(p.Out) },
		ModifyResponse: func(answer *http.Response) error {
			if x.answered != nil {
				x.answered(answer)
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { x.fail(err) },
	}).ServeHTTP(out, x.r)
	out.finish()
}

func (x *exchange) fail(err error) {
	switch refused, ok := errors.AsType[refusedAddress](err); {
	case ok:
		why := audit.Decided(audit.Net, audit.OpRequest, x.facts.Target, refused.Decision)
		x.facts.Rule, x.facts.List = why.Rule, why.List
		x.facts.Role, x.facts.Cause = why.Role, why.Cause
		x.stop(http.StatusForbidden, audit.Deny, why.Reason)
	case errors.Is(err, context.Canceled):
		panic(http.ErrAbortHandler) // a client that has only stopped sending must not be told 200
	default:
		reason := fmt.Sprintf("The request to %s failed: %v.", x.facts.Target, err)
		if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
			reason += " Name its authority's certificate in SSL_CERT_FILE."
		}
		x.stop(http.StatusBadGateway, audit.Info, reason)
	}
}

type buffers struct{}

const bufferSize = 32 << 10

var spare = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func (buffers) Get() []byte  { return spare.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(b []byte) { spare.Put((*[bufferSize]byte)(b)) }
