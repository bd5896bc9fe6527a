package proxy

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/audit"
	"github.com/agentd/agentd/internal/text/logins"
	"github.com/agentd/agentd/policy"
)

const (
	registriesRule = "registries"

	onlyFetches = "A registry's token is only for fetching packages, and this request does not look like that. " +
		"To publish, to manage the account or to get another file, run the command outside the sandbox."
	beyondLogin = "The server asks for a login, but the path lies outside the registry that has the token."
)

// Registries are the private registries that the user's tools log in to.
type Registries struct {
	Servers []Server
	// Rules say at which addresses they may be reached.
	Rules *policy.Rules
	Trust logins.Trust
}

// Server is an origin, with the logins for its paths.
type Server struct {
	policy.Origin
	Logins []logins.Login
}

// registry stands in for a Server. The sandbox's tools address that as they always do, so that lock files hold
// its real URLs, and the kernel leads their connections here.
type registry struct {
	policy.Origin
	scopes    []*scope
	dialer    *net.Dialer
	transport *http.Transport
	record    func(audit.Facts)
	// all includes this one. The kernel goes by address, which several may share.
	all []*registry
}

func serveRegistries(c Registries, sandbox client, failed chan<- error) (ports []uint16, trust Trust, err error) {
	if len(c.Servers) == 0 {
		return nil, trust, nil
	}
	rules, err := policy.Compile(c.Rules)
	if err != nil {
		return nil, trust, err
	}
	var roots *x509.CertPool
	var own tls.Certificate
	if hosts := c.secureHosts(); hosts != nil {
		var authority *x509.Certificate
		if own, authority, err = certify(hosts); err != nil {
			return nil, trust, fmt.Errorf("make a certificate for the registries: %w", err)
		}
		if roots, trust, err = readTrust(c.Trust, authority); err != nil {
			return nil, trust, err
		}
	}
	all := make([]*registry, len(c.Servers))
	for i, s := range c.Servers {
		g := &registry{Origin: s.Origin, dialer: newDialer(rules, s.Host), record: sandbox.record, all: all}
		g.transport = newTransport(g.dialer, roots)
		for _, login := range s.Logins {
			if scope, ok := newScope(login); ok {
				g.scopes = append(g.scopes, scope)
			}
		}
		all[i] = g
	}
	for _, g := range all {
		l, err := sandbox.listen(g.Address(), registriesRule)
		if err != nil {
			return nil, trust, err
		}
		go func() { failed <- g.serve(l, own) }()
		ports = append(ports, l.port())
	}
	return ports, trust, nil
}

func (c Registries) secureHosts() (hosts []string) {
	for _, s := range c.Servers {
		if s.TLS {
			hosts = append(hosts, s.Host)
		}
	}
	return hosts
}

func (g *registry) serve(l *listener, own tls.Certificate) error {
	server := l.server(g)
	if !g.TLS {
		return server.Serve(l)
	}
	server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{own}, MinVersion: tls.VersionTLS12}
	return server.ServeTLS(newSorter(l, g), "", "")
}

// named returns the registry that has a host's name and g's port, or nil.
func (g *registry) named(host string) *registry {
	wanted := policy.Origin{Host: strings.ToLower(strings.TrimSuffix(host, ".")), Port: g.Port, TLS: g.TLS}
	if i := slices.IndexFunc(g.all, func(other *registry) bool { return other.Origin == wanted }); i >= 0 {
		return g.all[i]
	}
	return nil
}

func (g *registry) url(escapedPath, query string) *url.URL {
	u := &url.URL{Scheme: "http", Host: strings.TrimSuffix(g.Address(), ":80"), RawPath: escapedPath, RawQuery: query}
	if g.TLS {
		u.Scheme, u.Host = "https", strings.TrimSuffix(g.Address(), ":443")
	}
	u.Path, _ = url.PathUnescape(escapedPath) // it has been parsed
	return u
}

// ServeHTTP adds the token to what fetches from a registry. The rest goes on as the sandbox could have sent it itself.
func (g *registry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to := g.named((&url.URL{Host: r.Host}).Hostname())
	var way route
	if to == nil {
		to = g
	} else if !hasOwnLogin(r) {
		way = to.routeOf(r)
	}
	x := exchange{w: w, r: r, record: g.record}
	x.facts = requestFacts(r.Method, r.URL, to.Address(), registriesRule, policy.RoleGuard)
	switch unfit := unfitRequest(r); {
	case unfit != "":
		x.stop(http.StatusForbidden, audit.Deny, unfit)
	case !way.inRegistry:
		to.pass(&x, audit.Info, beyondLogin)
	case way.lent != nil:
		to.fetch(&x, way.lent, way.cleaned)
	case r.Header.Get("Authorization") != "": // the tool believes that it has the token
		x.stop(http.StatusForbidden, audit.Deny, onlyFetches)
	default:
		to.pass(&x, audit.Deny, onlyFetches)
	}
}

func (g *registry) fetch(x *exchange, within *scope, cleaned string) {
	target := g.url(cleaned, x.r.URL.RawQuery)
	x.hide, x.facts = within.mask(), g.use(within, x.r.Method, target)
	// A session would be as good as the token, and for more than fetching.
	x.answered = func(answer *http.Response) { answer.Header.Del("Set-Cookie") }
	x.send(g.transport, func(out *http.Request) {
		out.URL, out.Host = target, ""
		out.Header.Del("Authorization")
		setCredential(out, within.Header, within.Value)
		// pip asks so, since some servers call an archive's own gzip an encoding, which must then not be undone.
		if x.r.Header.Get("Accept-Encoding") == "identity" {
			out.Header.Set("Accept-Encoding", "identity")
		}
	})
}

// use records that a token is about to be sent.
func (g *registry) use(s *scope, method string, target *url.URL) audit.Facts {
	facts := requestFacts(method, target, g.Address(), s.rule, policy.RoleGuard)
	g.record(facts)
	return facts
}

// pass sends a request on without a token. If the server then asks for one, it records why there was none.
func (g *registry) pass(x *exchange, verdict audit.Verdict, why string) {
	x.answered = func(answer *http.Response) {
		if answer.StatusCode == http.StatusUnauthorized && !hasOwnLogin(x.r) {
			x.note(verdict, why)
		}
	}
	x.send(g.transport, func(out *http.Request) {
		out.URL, out.Host = g.url(x.r.URL.EscapedPath(), x.r.URL.RawQuery), x.r.Host
		if !hasOwnLogin(x.r) {
			out.Header.Del("Authorization")
		}
	})
}
