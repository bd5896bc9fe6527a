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

// droppedHeaders are never sent on.
var droppedHeaders = []string{
	// Without Accept-Encoding the transport asks for gzip and undoes it, so that the answer can be masked.
	"accept-encoding", "upgrade", "connection",
	// By these some servers let a request be another than it seems.
	"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url",
	"x-original-uri", "x-forwarded-host", "x-forwarded-uri", "x-forwarded-prefix", "x-host",
}

// forwarder serves one credential.
type forwarder struct {
	source
	authority string      // the Host header
	role      policy.Role // of the file or profile that names the credential
	transport *http.Transport
	record    func(audit.Facts)
}

// refusedAddress is the baseline's refusal of an address that the host's name led to.
type refusedAddress struct{ policy.Decision }

func (refusedAddress) Error() string { return "the address is refused" }

func newForwarder(route Route, roots *x509.CertPool, record func(audit.Facts)) (*forwarder, error) {
	rules, err := policy.Compile(route.Rules)
	if err != nil {
		return nil, err
	}
	d, err := rules.Target(route.Address())
	if err != nil {
		return nil, err
	}
	if !d.Allowed {
		return nil, route.Errorf("%s refuses %s; only the administrator can change that", d.Rule.Name, route.Address())
	}
	dialer := &net.Dialer{Timeout: connectTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		addr := to.Addr().Unmap().WithZone("")
		if addr.IsUnspecified() { // the kernel would take it for this host, past a rule for that
			return errors.New("the name resolves to the unspecified address")
		}
		if d := rules.Host(route.Host, addr, false, to.Port()); !d.Allowed {
			return refusedAddress{d}
		}
		return nil
	}}
	f := &forwarder{
		source:    source{Credential: route.Credential, value: route.Value},
		authority: strings.TrimSuffix(route.Address(), ":443"),
		role:      d.Rule.Role,
		record:    record,
		transport: &http.Transport{
			DialContext: dialer.DialContext, TLSHandshakeTimeout: connectTimeout,
			TLSClientConfig:   &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: connectTimeout},
			MaxIdleConnsPerHost: 32, IdleConnTimeout: 90 * time.Second, MaxResponseHeaderBytes: 4 * maxHeader,
		},
	}
	if _, err := f.get(); err != nil {
		return nil, route.Errorf("%v", err)
	}
	return f, nil
}

// ServeHTTP takes from a request its method, path, query, headers and body, and never where it goes.
func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	target, refusal := f.judge(r)
	var value string
	var missing error
	if refusal == "" {
		value, missing = f.get()
	}
	hide := mask{value}
	facts := audit.Facts{
		Kind: audit.Net, Op: audit.OpRequest, Verdict: audit.Allow, Target: f.Address(),
		Rule: f.Name(), Role: f.role, Layer: Role,
		Detail: text.Clip(secret.Mask(r.Method+" "+target.EscapedPath()), maxLoggedPath),
	}
	stop := func(w http.ResponseWriter, status int, verdict audit.Verdict, reason string) {
		facts.Verdict, facts.Reason = verdict, hide.text(reason)
		f.record(facts)
		http.Error(w, "agentd: "+facts.Reason, status)
	}
	if refusal != "" {
		stop(w, http.StatusForbidden, audit.Deny, refusal)
		return
	}
	if missing != nil {
		stop(w, http.StatusBadGateway, audit.Info,
			fmt.Sprintf("The credential %s could not be renewed: %v.", f.Env, missing))
		return
	}
	// The event comes first, since the sandbox may end before the answer does.
	f.record(facts)
	// Or the first byte of the answer would close a body that is still being sent on.
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 has it
	out := &maskedWriter{ResponseWriter: w, mask: hide}
	(&httputil.ReverseProxy{
		Transport: f.transport, BufferPool: buffers{},
		Rewrite: func(p *httputil.ProxyRequest) { f.rewrite(p.Out, target, value) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			switch refused, ok := errors.AsType[refusedAddress](err); {
			case ok:
				why := audit.Decided(audit.Net, audit.OpRequest, f.Address(), refused.Decision)
				facts.Rule, facts.List = why.Rule, why.List
				facts.Role, facts.Cause = why.Role, why.Cause
				stop(w, http.StatusForbidden, audit.Deny, why.Reason)
			case errors.Is(err, context.Canceled):
				panic(http.ErrAbortHandler) // a client that has only stopped sending must not be told 200
			default:
				reason := fmt.Sprintf("The request to %s failed: %v.", f.Address(), err)
				stop(w, http.StatusBadGateway, audit.Info, reason)
			}
		},
	}).ServeHTTP(out, r)
	out.finish()
}

// judge returns where a request goes, and why it may not.
func (f *forwarder) judge(r *http.Request) (target *url.URL, refusal string) {
	target = &url.URL{Scheme: "https", Host: f.authority, RawQuery: r.URL.RawQuery}
	target.Path, target.RawPath = r.URL.Path, r.URL.RawPath
	switch upgrade := r.Header.Get("Upgrade"); {
	case slices.Contains([]string{"TRACE", "TRACK", "CONNECT"}, strings.ToUpper(r.Method)):
		return target, "TRACE and CONNECT are never sent with a credential."
	case upgrade != "" && upgrade != "h2c": // some clients offer that with each request, and do without
		return target, "The proxy does not change protocols, since it could not judge or record what follows."
	case !strings.HasPrefix(target.Path, "/"):
		return target, "The request names no path."
	case f.Methods != nil && !slices.Contains(f.Methods, r.Method):
		return target, fmt.Sprintf("The credential %s may only be used with %s.", f.Env, strings.Join(f.Methods, ", "))
	case f.Paths == nil:
		return target, ""
	}
	cleaned, covered := matchPath(target.EscapedPath(), f.Paths)
	if !covered {
		paths := text.Clip(strings.Join(f.Paths, ", "), maxLoggedPath)
		return target, fmt.Sprintf("The credential %s may only be used with plain paths under %s.", f.Env, paths)
	}
	target.RawPath = cleaned
	target.Path, _ = url.PathUnescape(cleaned) // each of its parts was decoded before
	return target, ""
}

func (f *forwarder) rewrite(out *http.Request, target *url.URL, value string) {
	out.URL, out.Host = target, ""
	out.Trailer = nil
	plain := func(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "-")) }
	for name := range out.Header {
		if plain(name) == plain(f.Header) || slices.Contains(droppedHeaders, plain(name)) {
			delete(out.Header, name)
		}
	}
	out.Header.Set(f.Header, strings.Replace(f.Template, "{}", value, 1))
}

// recordReset records a connection that was reset. A stranger's is no fault of the sandbox's, so it is quiet.
func (f *forwarder) recordReset(from netip.AddrPort, why string, stranger bool) {
	facts := audit.Decided(audit.Net, audit.OpRequest, f.Address(), policy.Guard("credentials["+f.Env+"]", why))
	facts.Detail = "from " + from.Addr().String()
	facts.Quiet, facts.Layer = stranger, Role
	f.record(facts)
}

type buffers struct{}

const bufferSize = 32 << 10

var spare = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func (buffers) Get() []byte  { return spare.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(b []byte) { spare.Put((*[bufferSize]byte)(b)) }
